#include <atomic>

#include "base/containers.h"
#include "lm/engine.h"
#include "lm/sampler.h"

namespace plait::lm {

struct Generation::State {
  State(std::shared_ptr<Engine> owner, Text own, Tokens prompt, const GenerationOptions& options)
      : engine(std::move(owner)),
        text(std::move(own)),
        tokens(std::move(prompt)),
        sampler(options),
        ignores_eos(options.ignore_eos) {
    engine->check_tokens(tokens);
    // The last token is only drawn, so it needs no room in the context.
    left = std::min(options.max_tokens.value_or(INT64_MAX),
                    engine->definition.context_length + 1 - std::ssize(tokens));
  }

  /// Draws a token from the logits after `tokens`.
  std::optional<int64_t> advance(std::span<const float> logits) {
    const int64_t token = sampler.draw(logits);
    const bool is_end = !ignores_eos && contains(engine->definition.end_tokens, token);
    left = is_end ? 0 : left - 1;
    // The caches go back to the pool now, however long the caller keeps this.
    if (left == 0) text = engine->new_text();
    if (is_end) return std::nullopt;
    tokens.push_back(token);
    return token;
  }

  std::shared_ptr<Engine> engine;
  Text text;
  Tokens tokens;
  Sampler sampler;
  bool ignores_eos;
  /// How many more tokens it may give.
  int64_t left = 0;
  /// Held while the next token is computed. It is a pointer so that a state can be moved.
  std::unique_ptr<std::atomic_flag> is_busy = std::make_unique<std::atomic_flag>();
};

std::optional<int64_t> Generation::next() const {
  State& own = *state_;
  if (own.is_busy->test_and_set()) {
    throw ArgumentError("this generation is computing a token already: give each thread its own");
  }
  const auto release = [](std::atomic_flag* flag) { flag->clear(); };
  const std::unique_ptr<std::atomic_flag, decltype(release)> turn(own.is_busy.get());
  if (own.left == 0) return std::nullopt;
  return own.advance(own.engine->catch_up({own.text}, {&own.tokens}).values<float>());
}

Generation Model::generate(const Tokens& prompt, const GenerationOptions& options,
                           const std::optional<Text>& text) const {
  return Generation(
      std::make_shared<Generation::State>(engine_, text ? *text : new_text(), prompt, options));
}

std::vector<Tokens> Model::generate_batch(const std::vector<Tokens>& prompts,
                                          const GenerationOptions& options) const {
  // More texts at once would take more memory for their caches, and be no faster.
  constexpr size_t most_at_once = 48;
  std::vector<Generation::State> all = map_each(prompts, [&](const Tokens& prompt) {
    return Generation::State(engine_, new_text(), prompt, options);
  });
  std::vector<Generation::State*> active;
  for (auto next = all.begin(); next != all.end() || !active.empty();) {
    for (; next != all.end() && active.size() < most_at_once; ++next) {
      if (next->left > 0) active.push_back(&*next);
    }
    const Tensor logits =
        engine_->catch_up(map_each(active, [](auto* one) { return one->text; }),
                          map_each(active, [](const auto* one) { return &one->tokens; }));
    for (int n = 0; n < count(active); ++n) {
      active[n]->advance(logits.values<float>().subspan(n * vocabulary_size(), vocabulary_size()));
    }
    std::erase_if(active, [](auto* one) { return one->left == 0; });
  }
  return map_each(sequence(0, count(all)),
                  [&](int n) { return part(all[n].tokens, count(prompts[n])); });
}

}  // namespace plait::lm
