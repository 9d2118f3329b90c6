#pragma once

#include <nlohmann/json_fwd.hpp>

#include "plait/gguf.h"

// Reads a Hugging Face folder, and gives its settings and weights the names that they have in GGUF.
// Those without such a name keep their own.

namespace plait::lm {

/// Reads a JSON object of bounded size and depth.
nlohmann::json read_settings(const std::filesystem::path& path);

GgufMetadata read_hugging_face_config(const std::filesystem::path& folder);

struct Weights;
/// Adds the tensors to `weights`, which has the settings.
void read_hugging_face_weights(const std::filesystem::path& folder, Weights& weights);

/// A name in `transformers`, without the modules that only wrap the decoder.
std::string_view without_wrappers(std::string_view name);
/// The name in `transformers` of an attention or feed-forward layer of a block, such as "attn_q".
std::string hugging_face_name(const Weights& weights, int64_t block, std::string_view layer);

}  // namespace plait::lm
