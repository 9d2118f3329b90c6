#pragma once

#include <filesystem>
#include <optional>

#include "frontends/onnx/wire.h"
#include "platform/input_file.h"
#include "runtime/memory/array.h"

namespace plait::onnx {

/// Where a model's bytes came from.
struct Source {
  std::string_view bytes;
  /// Set if `bytes` is this file's mapping. Weights are then read from the file itself, so that the
  /// mapping's pages never add to the memory in use.
  const InputFile* file = nullptr;
  /// What the paths of external data are relative to.
  std::optional<std::filesystem::path> folder = std::nullopt;
  /// For reading files, where most of the time goes into the faults of fresh memory.
  int threads = 1;
};

struct NamedArray {
  std::string name;
  Array array;
};

/// Reads a TensorProto into memory of its own.
NamedArray read_tensor(Message message, const Source& source);

}  // namespace plait::onnx
