#include <nlohmann/json.hpp>
#include <set>

#include "base/containers.h"
#include "base/text.h"
#include "formats/file_kinds.h"
#include "formats/safetensors.h"
#include "platform/input_file.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

/// An index has the same limit as the header of one file.
constexpr int64_t index_byte_limit = 100'000'000;

struct ShardIndex {
  /// The shard of each tensor.
  std::map<std::string, std::string> weight_map;
  std::map<std::string, std::string> metadata;
};

fs::path index_in_folder(const fs::path& folder) {
  const std::set<std::string> indices = shard_indices_in(folder);
  const std::string name = quote(folder.string());
  if (indices.size() == 1) return folder / *indices.begin();
  if (indices.empty()) {
    fail<FormatError>("{} is a folder without a *.safetensors.index.json: name a file in it", name);
  }
  fail<FormatError>("{} is a folder with several indices, so name one of them: {}", name,
                    join(map_each(indices, quote)));
}

ShardIndex parse_shard_index(const InputFile& file, const std::string& name) {
  const auto refuse = [&](std::string_view why) {
    fail<FormatError>("{} is a JSON file, but not an index of safetensors shards: {}", name, why);
  };
  if (file.size() > index_byte_limit) refuse("it is past the limit of 100 MB");
  const auto json = nlohmann::json::parse(file.read_all(), nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) refuse("it is truncated or damaged");
  const auto weight_map = json.find("weight_map");
  if (weight_map == json.end() || !weight_map->is_object()) refuse("it has no weight_map");
  ShardIndex index;
  for (const auto& [tensor, shard] : weight_map->items()) {
    if (!shard.is_string()) refuse(text("the shard of {} is not a file's name", quote(tensor)));
    index.weight_map.emplace(tensor, shard.get<std::string>());
  }
  if (const auto notes = json.find("metadata"); notes != json.end() && notes->is_object()) {
    for (const auto& [key, value] : notes->items()) {
      if (value.is_string()) index.metadata.emplace(key, value.get<std::string>());
    }
  }
  return index;
}

/// Symbolic links are followed, because the caches of model hubs are made of them.
void check_shard_path(const fs::path& folder, const fs::path& shard, const std::string& name) {
  if (shard.is_absolute() || contains(shard, "..")) {
    fail<FormatError>(
        "{} names the shard {}, which is absolute or has \"..\", and so could lead out of its "
        "folder",
        name, quote(shard.string()));
  }
  std::error_code ignored;
  if (shard.empty() || !fs::exists(folder / shard, ignored)) {
    fail<FormatError>("{} names the shard {}, which is missing", name, quote(shard.string()));
  }
}

OpenSafetensors open_shards(const ShardIndex& index, const fs::path& folder,
                            const std::string& name) {
  std::map<std::string, OpenSafetensors> shards;
  for (const auto& [tensor, shard] : index.weight_map) shards[shard];
  for (const auto& [shard, contents] : shards) check_shard_path(folder, shard, name);
  for (auto& [shard, contents] : shards) contents = open_safetensors(folder / shard);

  OpenSafetensors whole{.arrays = {}, .metadata = index.metadata};
  for (const auto& [tensor, shard] : index.weight_map) {
    if (whole.arrays.insert(shards.at(shard).arrays.extract(tensor)).inserted) continue;
    fail<FormatError>("{} puts {} in the shard {}, which does not have it", name, quote(tensor),
                      quote(shard));
  }
  std::map<std::string, std::set<std::string>> values;
  for (const auto& [shard, contents] : shards) {
    for (const auto& [tensor, array] : contents.arrays) {
      if (index.weight_map.contains(tensor) || whole.arrays.emplace(tensor, array).second) continue;
      fail<FormatError>("several shards have {}, and {} chooses none", quote(tensor), name);
    }
    for (const auto& [key, value] : contents.metadata) values[key].insert(value);
  }
  // No one shard's value may pass for that of all.
  for (const auto& [shard, contents] : shards) {
    for (const auto& [key, value] : contents.metadata) {
      whole.metadata.emplace(values.at(key).size() == 1 ? key : text("{}/{}", shard, key), value);
    }
  }
  return whole;
}

}  // namespace

std::set<std::string> shard_indices_in(const fs::path& folder) {
  std::set<std::string> indices;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    // A variant of the weights has a name such as model.safetensors.index.fp16.json.
    const bool is_index = name.find(".safetensors.index.") != std::string::npos;
    if (is_index && name.ends_with(".json") && !name.starts_with('.')) indices.insert(name);
  }
  if (error) fail<FormatError>("cannot read {}: {}", quote(folder.string()), error.message());
  return indices;
}

OpenSafetensors open_safetensors_or_shards(const fs::path& path) {
  std::error_code ignored;
  const fs::path location = fs::is_directory(path, ignored) ? index_in_folder(path) : path;
  const InputFile file(location);
  const FileKind kind = file_kind(file.read_start(file_kind_bytes));
  if (kind != FileKind::ShardIndex && kind != FileKind::Json) return open_safetensors(location);
  const std::string name = quote(location.string());
  return open_shards(parse_shard_index(file, name), location.parent_path(), name);
}

}  // namespace plait
