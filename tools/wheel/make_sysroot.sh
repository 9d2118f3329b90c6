#!/bin/sh
# make_sysroot.sh ARCHITECTURE FOLDER: gathers what a manylinux_2_28 wheel for x86_64 or aarch64 is
# built against. That is conda-forge's glibc 2.28, and Debian 12's headers and static libraries.
set -eu

architecture=$1
sysroot=$2
here=$(realpath "$(dirname "$0")")
case $architecture in
  x86_64) debian=amd64 conda=linux-64 ;;
  aarch64) debian=arm64 conda=linux-aarch64 ;;
  *) echo "The architecture is x86_64 or aarch64, not $architecture." >&2; exit 1 ;;
esac
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$sysroot"
mkdir -p "$(dirname "$sysroot")"

micromamba create --quiet --yes --prefix "$work/conda" --channel conda-forge --always-copy \
  "sysroot_$conda=2.28"
mv "$work/conda/$architecture-conda-linux-gnu/sysroot" "$sysroot"

# With lists of its own, apt needs no root and serves either architecture.
mkdir -p "$work/lists/partial"
apt() {
  apt-get -qq -o APT::Architecture=$debian -o APT::Architectures=$debian -o Dir::Cache="$work" \
    -o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null \
    -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
cd "$work"
apt download libcli11-dev libeigen3-dev libfmt-dev libgcc-12-dev libgcc-s1 libgtest-dev \
  libminizip-dev libpcre2-dev libprotozero-dev libstdc++-12-dev libxxhash-dev libzstd-dev \
  llvm-19-dev nlohmann-json3-dev opencl-c-headers zlib1g zlib1g-dev
for package in *.deb; do dpkg-deb --extract "$package" debian; done
cp -a debian/usr/include debian/usr/share "$sysroot/usr"
mkdir -p "$sysroot/usr/lib/" && cp -a debian/usr/lib/. debian/lib/. "$sysroot/usr/lib/"
libraries=$sysroot/usr/lib/$architecture-linux-gnu
ln -sf libz.so.1 "$libraries/libz.so"

# glibc 2.28 cannot wait by a chosen clock, so libstdc++'s headers must not ask for that.
sed -i -E '/define _GLIBCXX_USE_PTHREAD_.*CLOCK(WAIT|LOCK)/d' \
  "$sysroot/usr/include/$architecture-linux-gnu/c++/12/bits/c++config.h"
clang-19 --target="$architecture-linux-gnu" --sysroot="$sysroot" -O2 -fPIC -fvisibility=hidden \
  -c "$here/newer_glibc.c" -o newer_glibc.o
llvm-ar-19 rcs "$libraries/libnewer_glibc.a" newer_glibc.o
touch "$sysroot/ready"
