#!/bin/sh
# build_wheel.sh PYTHON FOLDER: builds a wheel there. auditwheel adds the libraries that a manylinux
# system may lack, and names the oldest glibc that the wheel runs on.
set -eu

root=$(dirname "$0")/..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$1" -m build --wheel --outdir "$work" "$root"
"$1" -m venv "$work/tools"
"$work/tools/bin/pip" install --quiet --requirement "$root/requirements/wheel.txt"
PATH="$work/tools/bin:$PATH" auditwheel repair --wheel-dir "$2" "$work"/*.whl
