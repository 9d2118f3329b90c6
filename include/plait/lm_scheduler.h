#pragma once

#include "plait/lm.h"

// Continuous batching: many generations on one model, which join and leave between its steps.

namespace plait::lm {

struct SchedulerOptions {
  /// The most requests that are computed at once. Others wait in the order of their arrival.
  int64_t slots = 16;
  /// The most memory for KV caches, of running requests and of the prompts that are kept.
  int64_t cache_bytes = int64_t{1} << 30;
};

struct RequestOptions {
  GenerationOptions generation = {};
  /// If this is set, each event has its token's log-probability, and so many of the likeliest.
  std::optional<int64_t> top_logprobs = {};
  /// These are taken off the logit of a token: once if it has been generated, and for each time.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::map<int64_t, double> logit_bias = {};
};

/// What a step did for one request.
struct Event {
  enum class Finish : uint8_t { None, EndToken, Length, Error };

  int64_t request = 0;
  /// An end token is not given.
  std::optional<int64_t> token = {};
  /// After any other value, the request is gone.
  Finish finish = Finish::None;
  std::string error = {};
  /// The tokens of the prompt that were not computed for this request.
  int64_t cached_tokens = 0;
  /// These are the model's own, before any temperature, penalty or mask.
  double logprob = 0;
  std::vector<std::pair<int64_t, double>> top_logprobs = {};
};

struct SchedulerLoad {
  int64_t running = 0;
  int64_t waiting = 0;
  /// The memory of the caches that running requests need.
  int64_t cache_bytes = 0;
  /// How often a request has had to give up its cache, and compute it again later.
  int64_t preemptions = 0;
};

/// On the CPU, a request gets the tokens that `Model::generate` would give, whatever else runs.
/// One thread at a time may use a scheduler.
class PLAIT_API Scheduler {
 public:
  explicit Scheduler(const Model& model, const SchedulerOptions& options = {});
  ~Scheduler();
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  /// The most tokens of a text, by the model's context and by `cache_bytes`.
  int64_t context_length() const;

  /// Gives the request's number.
  int64_t submit(const Tokens& prompt, const RequestOptions& options = {});
  /// The request's next token is one of those whose bits are set, with token 0 in the lowest bit of
  /// the first byte.
  void restrict_next_token(int64_t request, std::span<const std::byte> mask);
  /// Does nothing if the request is gone already.
  void cancel(int64_t request);

  /// Computes a part of the waiting prompts, and a token for each request that is past its own.
  std::vector<Event> step();
  SchedulerLoad load() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace plait::lm
