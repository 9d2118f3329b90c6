#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "frontends/onnx/proto.h"
#include "frontends/onnx/wire.h"
#include "platform/input_file.h"

// Reading ONNX's messages.

namespace plait::onnx {

/// Reads a ValueInfoProto. Without `needs_type`, whatever it leaves out keeps its default.
TensorInfo read_value_info(Message message, bool needs_type);

/// Where a model's bytes came from.
struct Source {
  std::string_view bytes;
  /// Set if `bytes` is this file's mapping. Weights are then read from the file itself, so that the
  /// mapping's pages never add to the memory in use.
  const InputFile* file = nullptr;
  /// What the paths of external data are relative to.
  std::optional<std::filesystem::path> folder = std::nullopt;
  /// The threads that read files, where most of the time goes into the faults of fresh memory.
  int threads = 1;
};

struct NamedTensor {
  std::string name;
  Tensor value;
};

NamedTensor read_dense_tensor(Message message, const Source& source);
/// The dense form is only computed if the model uses the tensor.
NamedTensor read_sparse_tensor(Message message, const Source& source);

/// Decodes a ModelProto with all its weights. `name` says in messages where it came from.
ModelProto read_model(const Source& source, std::string_view name);

}  // namespace plait::onnx
