#pragma once

#include "lm/engine.h"
#include "lm/prefix_cache.h"
#include "lm/sampler.h"
#include "plait/lm_scheduler.h"

namespace plait::lm {

/// One generation in a Scheduler.
struct Request {
  /// Throws ArgumentError for a prompt or an option that is out of range.
  Request(const std::shared_ptr<Engine>& engine, int64_t own_number, const Tokens& prompt,
          const RequestOptions& given, int64_t context_length);

  bool is_past_prompt() const { return text.computed >= prompt_length; }
  /// Draws the token that follows the text, and appends it.
  Event advance(std::span<const float> logits);

  const int64_t number;
  const RequestOptions options;
  const int64_t prompt_length;
  /// It has the prompt and the tokens so far, of which its caches may lack any number.
  Text::State text;
  /// The first of the text's pages belong to the PrefixCache.
  PrefixCache::Path shared;
  std::optional<int64_t> cached_tokens;
  /// This is for the next token, and empty if any may come.
  std::vector<std::byte> mask;

 private:
  std::vector<float> adjusted(std::span<const float> logits) const;

  Sampler sampler_;
  /// The most tokens that the text may come to.
  int64_t longest_;
  std::map<int64_t, int64_t> occurrences_;
};

}  // namespace plait::lm
