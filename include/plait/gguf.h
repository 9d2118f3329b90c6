#pragma once

#include <filesystem>
#include <map>
#include <variant>

#include "plait/model.h"
#include "plait/packed_matrix.h"

// GGUF, the format of llama.cpp's models, in versions 2 and 3.

namespace plait {

/// Integers of every width are int64 here, and so are bools in a list. Floats are double.
using GgufValue = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>>;
using GgufMetadata = std::map<std::string, GgufValue>;

/// Shapes are in row-major order, which is the reverse of the file's.
struct Gguf {
  GgufMetadata metadata;
  NamedTensors tensors;
  /// The quantised matrices, which stay packed.
  std::map<std::string, PackedMatrix> matrices;
};

/// For a model that is split, `path` may be any of its files. They are not needed afterwards.
PLAIT_API Gguf load_gguf(const std::filesystem::path& path, std::optional<int> threads = {});

/// Reads no tensor.
PLAIT_API GgufMetadata load_gguf_metadata(const std::filesystem::path& path);

}  // namespace plait
