#!/bin/sh
# pack.sh FOLDER BUILD: adds the tests and the benchmark to a folder that has the package and the
# models' graphs, and makes FOLDER.tar.xz of it.
set -eu
folder=$1

cp tools/gpu_bundle/*.py LICENSE NOTICE "$2/tests/plait_tests" "$folder"
cp -r --parents bench tests/__init__.py tests/support "$folder"
find "$folder" -name __pycache__ -prune -exec rm -r {} +
strip --strip-unneeded "$folder/plait_tests" "$folder/site/plait/libplait.so" "$folder"/site/ml_dtypes/*.so
tar --create --xz --file "$folder.tar.xz" --directory "$(dirname "$folder")" "$(basename "$folder")"
rm -r "$folder"

bytes=$(wc -c <"$folder.tar.xz")
echo "$folder.tar.xz has $((bytes / 1000000)) MB. Unpack it, and run its run_all.py with Python 3.12."
[ "$bytes" -lt 50000000 ] || { echo "That is over the limit of 50 MB." >&2; exit 1; }
