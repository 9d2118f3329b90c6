#pragma once

#include <random>
#include <span>

#include "plait/lm.h"

namespace plait::lm {

/// Draws the tokens of one text. A seed gives the same draws with every standard library.
class Sampler {
 public:
  /// Throws ArgumentError for an option that is out of range.
  explicit Sampler(const GenerationOptions& options);

  int64_t draw(std::span<const float> logits);

 private:
  GenerationOptions options_;
  std::mt19937_64 random_;
};

}  // namespace plait::lm
