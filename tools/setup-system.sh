#!/bin/sh
# Installs what building and testing need on Debian and Ubuntu. Elsewhere it says what that is.
# With --build-only it leaves out what only the tests and the linters need.
set -eu

programs="clang++-19 cmake ninja ccache git python3"
packages="build-essential ca-certificates ccache clang-19 cmake git libcli11-dev libeigen3-dev
  libfmt-dev libgtest-dev libminizip-dev libpcre2-dev libprotozero-dev libxxhash-dev libzstd-dev
  llvm-19-dev ninja-build nlohmann-json3-dev opencl-c-headers pkg-config python3-dev python3-venv
  zlib1g-dev"
if [ "${1:-}" != --build-only ]; then
  programs="$programs clang-format-19 clang-tidy-19"
  packages="$packages clang-format-19 clang-tidy-19 libclang-rt-19-dev mpich ocl-icd-libopencl1
    openmpi-bin pocl-opencl-icd qemu-user xz-utils"
  # Exports are tested on the other architecture too.
  if [ "$(uname -m)" = aarch64 ]; then
    packages="$packages g++-x86-64-linux-gnu"
  else
    packages="$packages g++-aarch64-linux-gnu"
  fi
fi

describe_needs() {
  cat >&2 <<END
Plait needs Linux with glibc, and:
  programs   clang++-19, clang-format-19, clang-tidy-19, CMake 3.22 or newer, Ninja, ccache, git,
             and Python 3.11 or newer with its headers and venv
  libraries  LLVM 19 with its static libraries, fmt 9 or newer, CLI11, Eigen, protozero, xxHash,
             minizip, nlohmann-json, PCRE2, zlib, zstd and GoogleTest, each with its headers, the OpenCL
             headers, and for the tests an OpenCL driver such as PoCL, Open MPI and MPICH,
             Clang's sanitizer libraries, pkg-config, QEMU's user mode and a cross compiler for
             the other architecture
END
}

if ! command -v apt-get >/dev/null; then
  for program in $programs; do
    command -v "$program" >/dev/null && continue
    echo "$program is missing, and this is not Debian or Ubuntu, so please install by hand." >&2
    describe_needs
    exit 1
  done
  exit 0 # CMake names any library that is missing.
fi

missing=""
for package in $packages; do
  dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q "ok installed" ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root=""
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing:$missing"
# The list is meant to split into words.
# shellcheck disable=SC2086
if ! { $as_root apt-get update -qq &&
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing; }; then
  echo "That failed. As root, on Debian 12 or Ubuntu 24.04 or newer: apt-get install$missing" >&2
  describe_needs
  exit 1
fi
