#pragma once

#include "lm/step.h"

// A LoRA adapter adds scale * x A^T B^T to some of a model's products, for thin matrices A and B.

namespace plait::lm {

/// A and B for each layer, by its name in GGUF.
using LowRankFactors = std::map<std::string, std::array<Tensor, 2>>;
/// The scale is a part of B.
using PackedAdapter = std::map<std::string, std::array<PackedMatrix, 2>>;

/// Checks weights that have PEFT's names, and brings them into the order of the model's rows.
LowRankFactors factors_of(const Weights& weights, const NamedTensors& adapter);

NamedTensors draw_adapter(const Weights& weights, int64_t rank);
PackedAdapter read_adapter(const std::filesystem::path& folder, const Weights& weights);

}  // namespace plait::lm
