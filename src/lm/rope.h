#pragma once

#include "lm/weights.h"

namespace plait::lm {

/// How fast each pair of features turns, and what the cosines and sines are multiplied by.
struct Rope {
  /// The model's own, for heads of this depth. With a `base`, it has that and no scaling.
  static Rope of(const Weights& weights, int64_t depth, int64_t context_length,
                 std::optional<double> base);

  std::vector<float> frequencies;
  double magnitude = 1;
};

/// LongRoPE has one set of factors for texts up to its original length, and one for longer ones.
bool has_long_rope(const Weights& weights);
/// The model's own limit, or as far as YaRN stretches its original one.
int64_t longest_context(const Weights& weights);

/// The weights that belong to the rotary embedding, of which a model may use only some.
inline bool is_rope_weight(const std::string& name) { return name.starts_with("rope_"); }

}  // namespace plait::lm
