#pragma once

#include <cstdint>
#include <string_view>

// Tells common files apart by their first bytes, so that a loader can say what it was given.

namespace plait {

enum class FileKind : uint8_t {
  /// ONNX has no signature, so a model is of this kind.
  Unknown,
  Safetensors,
  ShardIndex,
  Npy,
  Npz,
  OrtModel,
  Gguf,
  PyTorch,
  Pickle,
  Hdf5,
  Zip,
  Gzip,
  Tar,
  Html,
  Json,
  LfsPointer,
};

/// This many bytes at the start of a file decide its kind.
constexpr int64_t file_kind_bytes = 4096;

FileKind file_kind(std::string_view start);

/// If `start` is that of a known kind other than `accepted`, throws a FormatError that says what
/// the file is and what to do with it. `wanted` is what the loader reads, such as "an ONNX model".
void refuse_other_kinds(std::string_view start, std::string_view name, std::string_view wanted,
                        FileKind accepted = FileKind::Unknown);

}  // namespace plait
