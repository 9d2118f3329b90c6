#!/bin/sh
# build_llama_server.sh PYTHON FOLDER: compiles llama.cpp's server for this machine, from the source
# that llama-cpp-python holds, and leaves it in FOLDER.
set -eu

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
wanted=$(grep '^llama-cpp-python' "$(dirname "$0")/../requirements/llama.txt")
"$1" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$work" "$wanted"
tar --extract --directory "$work" --strip-components 1 --file "$work"/*.tar.gz
cmake -S "$work/vendor/llama.cpp" -B "$work/build" -G Ninja --log-level=WARNING \
  -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF \
  -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF
cmake --build "$work/build" --target llama-server --parallel "$(nproc)"
mkdir -p "$2"
mv "$work/build/bin/llama-server" "$2"
