#include "lm/sampler.h"

#include <cmath>

#include "base/text.h"

namespace plait::lm {
namespace {

struct Candidate {
  float weight;
  int32_t token;
};
using Candidates = std::vector<Candidate>;

bool is_likelier(const Candidate& left, const Candidate& right) {
  return left.weight != right.weight ? left.weight > right.weight : left.token < right.token;
}

double total_weight(const Candidates& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

void keep_nucleus(Candidates& candidates, double share) {
  const double total = total_weight(candidates);
  // Tokens below this have too little between them to be needed, so they need not be sorted.
  const double least = (1 - share) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates,
                [&](const Candidate& one) { return one.weight < std::min(least, 1.0); });
  std::ranges::sort(candidates, is_likelier);
  size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && sum < share * total; ++kept) {
    sum += candidates[kept].weight;
  }
  candidates.resize(kept);
}

int64_t likeliest_token(std::span<const float> logits) {
  int64_t best = 0;
  bool has_nan = false;
  float largest = logits[0];
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= largest) continue;
    has_nan |= std::isnan(logits[token]);
    largest = logits[token];
    best = token;
  }
  if (has_nan || std::isinf(largest)) {
    throw Error(
        "the model's logits are not finite: its weights may be damaged, or its keys or "
        "values may be too large for a KV cache of float16");
  }
  return best;
}

}  // namespace

Sampler::Sampler(const GenerationOptions& options)
    : options_(options), random_(options.seed ? *options.seed : std::random_device()()) {
  if (!(options.temperature >= 0) || std::isinf(options.temperature)) {
    fail<ArgumentError>("the temperature must be finite and at least 0, not {}",
                        options.temperature);
  }
  if (!(options.top_p > 0 && options.top_p <= 1)) {
    fail<ArgumentError>("top_p must be above 0 and at most 1, not {}", options.top_p);
  }
  if (options.top_k.value_or(1) < 1) throw ArgumentError("top_k must be at least 1");
  if (options.max_tokens.value_or(0) < 0) throw ArgumentError("max_tokens cannot be negative");
}

int64_t Sampler::draw(std::span<const float> logits) {
  const int64_t best = likeliest_token(logits);
  if (options_.temperature == 0) return best;
  // A million tokens this faint have less than one part in ten million between them.
  const double faintest = -30 * options_.temperature;
  Candidates candidates;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const double below = logits[token] - logits[best];
    if (below < faintest) continue;
    candidates.push_back({std::exp(static_cast<float>(below / options_.temperature)), token});
  }
  if (const int64_t most = options_.top_k.value_or(INT64_MAX); most < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + most, is_likelier);
    candidates.resize(most);
  }
  if (options_.top_p < 1) keep_nucleus(candidates, options_.top_p);
  double rest = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    rest -= candidate.weight;
    if (rest < 0) return candidate.token;
  }
  return best;
}

}  // namespace plait::lm
