#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "runtime/memory/stored_array.h"

// The safetensors format: the length of a JSON header, the header, and the elements of each tensor.

namespace plait {

struct SafetensorsFile {
  std::map<std::string, Array> arrays;
  std::map<std::string, std::string> metadata;
};

/// The same, before any elements are read. Its files stay open for as long as its arrays live.
struct OpenSafetensors {
  SafetensorsFile load() const;

  std::map<std::string, StoredArray> arrays;
  std::map<std::string, std::string> metadata;
};

bool safetensors_has_type(DType dtype);

/// One block is faster to stream through, but is only freed with the last of its arrays.
SafetensorsFile read_safetensors_in_one_block(const std::filesystem::path& path);
OpenSafetensors open_safetensors(const std::filesystem::path& path);
void write_safetensors(const std::filesystem::path& path, const SafetensorsFile& contents);

/// Opens one safetensors file, or all the shards that an index names. An index is a JSON file whose
/// "weight_map" gives each tensor's shard. `path` may also be a folder that holds one.
OpenSafetensors open_safetensors_or_shards(const std::filesystem::path& path);
/// The names of the files in `folder` that are such indices.
std::set<std::string> shard_indices_in(const std::filesystem::path& folder);

}  // namespace plait
