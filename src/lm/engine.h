#pragma once

#include "lm/adapter.h"
#include "lm/cache_pool.h"
#include "plait/keyed_program.h"

namespace plait::lm {

/// Longer steps would be no faster, and would take more working memory.
constexpr int64_t longest_step = 512;

/// How many of a text's `pending` tokens its next step takes. It leaves no single one, whose bits
/// would differ.
inline int64_t chunk_length(int64_t pending, int64_t most = longest_step) {
  return pending <= most ? pending : std::min(most, pending - 2);
}

/// A loaded model: one compiled step, whose sizes are all symbols, and the caches that it works on.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  /// Everything that a model is, once its weights are packed.
  struct Definition {
    Weights weights;
    Architecture architecture;
    Survey survey;
    int64_t context_length;
    DType cache_type;
    Tokens end_tokens;
    PackedAdapter adapter;
  };

  /// Fills in the survey of a definition whose matrices need not be packed yet.
  static void survey(Definition& definition);

  Engine(Definition given, const JitOptions& options);

  /// Throws unless a text can have `earlier` tokens and then these.
  void check_tokens(const Tokens& tokens, int64_t earlier = 0) const;

  Text new_text();
  Tokens tokens_of(const Text::State& text) const;
  Tensor logits(const Tokens& tokens);
  Tensor extend(const std::vector<Text>& texts, const std::vector<Tokens>& tokens);
  /// Makes each text hold just its list of tokens, and gives the logits after the last.
  Tensor catch_up(const std::vector<Text>& texts, const std::vector<const Tokens*>& tokens);

  std::string explain(int64_t texts, int64_t length);
  std::vector<KernelProfile> profile(int64_t texts, int64_t length, int64_t earlier);
  int compile_count() const { return program_.compile_count() + loss_program.compile_count(); }

  using States = std::vector<Text::State*>;
  UpdateLock take_turn() const;
  /// Computes the first `length` of each text's pending tokens. The caller must have the turn.
  Tensor run_step(const States& texts, int64_t length, bool wants_all);

  Definition definition;
  CachePool pool;
  /// The program behind `Model::adapter_loss`.
  const detail::KeyedProgram loss_program;

 private:
  States states_of(const std::vector<Text>& texts) const;
  void set_tokens(Text::State& text, const Tokens& tokens) const;
  Tensor replace_tokens(const States& texts, const std::vector<const Tokens*>& tokens);
  detail::KeyedCall prepare_step(const States& texts, int64_t length, bool wants_all);
  detail::KeyedCall prepare_trial(int64_t texts, int64_t length, int64_t earlier);

  const std::vector<TensorInfo> inputs_;
  const detail::KeyedProgram program_;
  /// Its lock is the turn to use the caches and the texts.
  const Variable turn_;
};

struct Text::State {
  explicit State(std::shared_ptr<Engine> owner) : engine(std::move(owner)) {}
  ~State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  int64_t pending() const { return std::ssize(tokens) - computed; }

  const std::shared_ptr<Engine> engine;
  Tokens tokens;
  /// How many of the first tokens the caches hold.
  int64_t computed = 0;
  std::vector<int64_t> pages;
  /// Empty until its first step.
  std::vector<int64_t> slot;
};

}  // namespace plait::lm
