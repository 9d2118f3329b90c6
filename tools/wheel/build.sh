#!/bin/sh
# build.sh PYTHON FOLDER [ARCHITECTURE]: builds a wheel there, for that Python, and from 3.12 on for
# all later ones too. With an architecture it is a manylinux_2_28 wheel, which takes micromamba and
# Debian 12. Without one, it needs a system as new as this one.
set -eu

here=$(realpath "$(dirname "$0")")
root=$here/../..
cache=${XDG_CACHE_HOME:-$HOME/.cache}/plait-dev
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$1" -m venv "$work/tools"
"$work/tools/bin/pip" install --quiet --requirement "$root/requirements/wheel.txt"

build_options=""
if [ -n "${3:-}" ]; then
  export PLAIT_ARCHITECTURE="$3" _PYTHON_HOST_PLATFORM="linux-$3"
  PLAIT_SYSROOT=$cache/sysroot-$3-$(cat "$here/make_sysroot.sh" "$here/newer_glibc.c" | cksum | cut -d' ' -f1)
  export PLAIT_SYSROOT CMAKE_TOOLCHAIN_FILE="$here/toolchain.cmake"
  [ -e "$PLAIT_SYSROOT/ready" ] || "$here/make_sysroot.sh" "$3" "$PLAIT_SYSROOT"
  build_options="-Cbuild-dir=build-wheel-$3"
  mkdir -p "$root/build-wheel-$3"
  ln -sfn "$PLAIT_SYSROOT" "$root/build-wheel-$3/sysroot"
fi
"$work/tools/bin/python" -m build --wheel --outdir "$work" $build_options "$root"
# auditwheel tags the wheel by the oldest glibc that it runs on.
PATH="$work/tools/bin:$PATH" auditwheel repair --wheel-dir "$2" "$work"/*.whl
