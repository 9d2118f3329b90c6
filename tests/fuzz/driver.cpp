#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <span>

#include "plait/error.h"
#include "plait/memory.h"
#include "targets.h"

// One program has all targets, since each would link LLVM. `--target=NAME` picks one.

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace plait::fuzz {
namespace {

using Target = void (*)(std::string_view);

const std::map<std::string_view, Target> targets{
    {"--target=onnx", onnx_file},       {"--target=model", whole_model},
    {"--target=npy", npy_file},         {"--target=safetensors", safetensors_file},
    {"--target=gguf", gguf_file},       {"--target=cache", cache_entry},
    {"--target=paddle", paddle_program}};
Target chosen = nullptr;

struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directory(path); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("plait-fuzz-" + std::to_string(getpid()));
};

std::string_view as_characters(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

const std::filesystem::path& scratch_folder() {
  static const ScratchFolder folder;
  return folder.path;
}

void expect(bool holds, std::string_view claim) {
  if (holds) return;
  std::cerr << "It does not hold that " << claim << '\n';
  std::abort();
}

std::string mutated_bytes(std::string bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 32);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

extern "C" int LLVMFuzzerInitialize(const int* count, char* const* const* arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (targets.contains(argument)) chosen = targets.at(argument);
  }
  expect(chosen != nullptr, "--target= is onnx, model, npy, safetensors, gguf, paddle or cache");
  setenv("PLAIT_CACHE_DIR", scratch_folder().c_str(), 1);
  // A few bytes may rightly ask for terabytes, which must end in an error.
  set_memory_limit(int64_t{16} << 20);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    chosen(as_characters(data, size));
  } catch (const Error& error) {
    expect(!std::string_view(error.what()).starts_with("internal error"),
           std::string("the fault lies with the input: ") + error.what());
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  const bool is_protobuf = chosen == onnx_file || chosen == whole_model;
  if (!is_protobuf || seed % 8 == 0) return LLVMFuzzerMutate(data, size, capacity);
  const std::string mutated = mutated_message(as_characters(data, size), seed);
  return std::copy_n(mutated.begin(), std::min(mutated.size(), capacity), data) - data;
}

}  // namespace plait::fuzz
