#pragma once

#include "plait/gguf.h"

// Reads a Hugging Face folder, and gives its settings and weights the names that they have in GGUF.
// Those without such a name keep their own.

namespace plait::lm {

GgufMetadata read_hugging_face_config(const std::filesystem::path& folder);

struct Weights;
/// Adds the tensors to `weights`, which has the settings.
void read_hugging_face_weights(const std::filesystem::path& folder, Weights& weights);

}  // namespace plait::lm
