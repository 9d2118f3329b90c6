#include "lm/rope.h"

#include <cmath>
#include <numbers>

#include "base/containers.h"
#include "base/text.h"
#include "plait/types.h"

// Every scaling of the rotary embedding divides each pair's frequency by some number.

namespace plait::lm {
namespace {

using Divisors = std::vector<double>;

/// GGUF has such a list as a weight, and Hugging Face as a setting.
Divisors listed_divisors(const Weights& weights, const std::string& weight, const std::string& key,
                         size_t pairs) {
  Divisors divisors;
  if (weights.tensors.contains(weight)) {
    const Tensor listed = astype(weights.tensors.at(weight), DType::Float32);
    divisors.assign(listed.values<float>().begin(), listed.values<float>().end());
  } else if (const auto* reals = std::get_if<Divisors>(weights.find(key))) {
    divisors = *reals;
  } else if (const auto* wholes = std::get_if<std::vector<int64_t>>(weights.find(key))) {
    divisors.assign(wholes->begin(), wholes->end());
  }
  if (divisors.size() == pairs) return divisors;
  fail<FormatError>("the model has {} factors in {} for {} pairs of features", divisors.size(),
                    quote(weight), pairs);
}

/// The divisor of a pair that keeps `share` of its own frequency, and otherwise takes the scaled.
double blended(double share, double factor) {
  share = std::clamp(share, 0.0, 1.0);
  return 1 / (share + (1 - share) / factor);
}

struct RopeScaler {
  double turns_of(int pair) const {
    return original * std::pow(base, -pair / static_cast<double>(pairs)) / (2 * std::numbers::pi);
  }

  double pair_with(double turns) const {
    return pairs * std::log(original / (turns * 2 * std::numbers::pi)) / std::log(base);
  }

  Divisors llama3() const {
    const double low = weights.number("rope.scaling.low_freq_factor");
    const double high = weights.number("rope.scaling.high_freq_factor");
    return map_each(sequence(0, pairs), [&](int pair) {
      return blended((turns_of(pair) - low) / std::max(high - low, 1e-9), factor);
    });
  }

  Divisors yarn() const {
    if (weights.number("rope.scaling.yarn_log_multiplier", 0) != 0) {
      throw UnsupportedError("the model's YaRN has a multiplier of its own for all dimensions");
    }
    double low = pair_with(weights.number("rope.scaling.yarn_beta_fast", 32));
    double high = pair_with(weights.number("rope.scaling.yarn_beta_slow", 1));
    if (weights.number("rope.scaling.yarn_truncate", 1) != 0) {
      low = std::floor(low);
      high = std::ceil(high);
    }
    low = std::max(low, 0.0);
    high = std::min(high, 2.0 * pairs - 1);
    return map_each(sequence(0, pairs), [&](int pair) {
      return blended(1 - (pair - low) / std::max(high - low, 1e-3), factor);
    });
  }

  const Weights& weights;
  int pairs;
  double base;
  double original;
  double factor;
};

}  // namespace

bool has_long_rope(const Weights& weights) {
  return weights.has("rope_factors_long.weight") ||
         weights.find("rope.scaling.long_factors") != nullptr;
}

int64_t longest_context(const Weights& weights) {
  const int64_t stated = weights.integer("context_length");
  if (weights.word("rope.scaling.type", "") != "yarn") return stated;
  const double stretched = weights.number("rope.scaling.original_context_length", 0) *
                           weights.number("rope.scaling.factor", 0);
  return std::max(stated, static_cast<int64_t>(std::clamp<double>(stretched, 0, INT32_MAX)));
}

Rope Rope::of(const Weights& weights, int64_t depth, int64_t context_length,
              std::optional<double> base) {
  const double fraction = std::clamp(weights.number("rope.fraction", 1), 0.0, 1.0);
  const int64_t features = weights.integer(
      "rope.dimension_count", static_cast<int64_t>(static_cast<double>(depth) * fraction));
  if (features > depth) {
    fail<FormatError>("the model rotates {} features of heads that have {}", features, depth);
  }
  const double longest = weights.number("context_length");
  const double original = weights.number("rope.scaling.original_context_length", longest);
  const double factor =
      weights.number("rope.scaling.factor", weights.number("rope.scale_linear", 0));
  const RopeScaler scaler{weights, static_cast<int>(features / 2),
                          base.value_or(weights.number("rope.freq_base", 10000)), original,
                          factor > 0 ? factor : longest / original};
  const std::string type = base ? "none" : weights.word("rope.scaling.type", "linear");

  Rope rope;
  Divisors divisors(scaler.pairs, type == "linear" && factor > 0 ? factor : 1);
  if (!base && has_long_rope(weights)) {
    const std::string which = static_cast<double>(context_length) > original ? "long" : "short";
    divisors = listed_divisors(weights, text("rope_factors_{}.weight", which),
                               text("rope.scaling.{}_factors", which), scaler.pairs);
    rope.magnitude =
        weights.number("rope.scaling.attn_factor",
                       std::sqrt(1 + std::log(std::max(scaler.factor, 1.0)) / std::log(original)));
  } else if (type == "yarn") {
    divisors = scaler.yarn();
    rope.magnitude = (1 + 0.1 * std::log(std::max(scaler.factor, 1.0))) *
                     weights.number("rope.scaling.attn_factor", 1);
  } else if (type == "llama3") {
    divisors = scaler.llama3();
  } else if (!contains(std::array{"linear", "none", "default", "dynamic"}, type)) {
    // A dynamic scaling begins only past the model's own context.
    fail<UnsupportedError>("the model has the unknown rope scaling {}", quote(type));
  }
  if (!base && weights.has("rope_freqs.weight")) {
    const Divisors listed = listed_divisors(weights, "rope_freqs.weight", "", scaler.pairs);
    std::ranges::transform(divisors, listed, divisors.begin(), std::multiplies());
  }
  if (!base) rope.magnitude = weights.number("rope.scaling.magnitude", rope.magnitude);
  for (int pair = 0; pair < scaler.pairs; ++pair) {
    const double frequency = std::pow(scaler.base, -pair / static_cast<double>(scaler.pairs));
    rope.frequencies.push_back(static_cast<float>(frequency / divisors[pair]));
  }
  const auto is_sound = [](double x) { return std::isfinite(x) && x >= 0; };
  if (!std::ranges::all_of(rope.frequencies, is_sound) || !is_sound(rope.magnitude)) {
    throw FormatError("the base and the factors of the model's rotary embedding must be positive");
  }
  return rope;
}

}  // namespace plait::lm
