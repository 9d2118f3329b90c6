#pragma once

#include "base/shape.h"
#include "plait/gguf.h"
#include "platform/input_file.h"

// A GGUF file is a header of typed metadata and of the tensors' places, and then their data.

namespace plait {

struct GgufEntry {
  std::string name;
  /// The name of its element type in Plait, or of its block format in lower case.
  std::string_view type;
  Sizes sizes;
  /// Counts from the start of the file.
  int64_t offset;
};

struct GgufFile {
  /// Throws a FormatError that names the file.
  [[noreturn]] void refuse(const std::string& why) const;

  std::string name;
  std::shared_ptr<const InputFile> input;
  GgufMetadata metadata;
  /// In the order of their offsets.
  std::vector<GgufEntry> entries;
};

/// Reads the header of a file, or if it is one of a split model's, those of all in order.
std::vector<GgufFile> open_gguf(const std::filesystem::path& path);

}  // namespace plait
