#pragma once

#include "formats/safetensors.h"

namespace plait {

/// Reads one safetensors file, or all the shards that an index names. An index is a JSON file whose
/// "weight_map" gives each tensor's shard. `path` may also be a folder that holds one.
SafetensorsFile read_safetensors_or_shards(const std::filesystem::path& path);

}  // namespace plait
