#include <deque>

#include "base/containers.h"
#include "base/text.h"
#include "lm/request.h"

// A token's keys and values have the same bits wherever its prompt is cut, but other ones when it
// is computed alone. So only the pages of prompts are shared, no chunk of a prompt is a single
// token, and a request that has lost its cache computes its own tokens one by one again.

namespace plait::lm {
namespace {

/// While others wait for their next token, a step takes only so many tokens of prompts.
constexpr int64_t prompt_tokens_beside_others = 192;

int64_t pages_for(int64_t tokens) { return (tokens + kv_page_size - 1) / kv_page_size; }

}  // namespace

class Scheduler::Implementation {
 public:
  Implementation(std::shared_ptr<Engine> engine, const SchedulerOptions& options)
      : engine_(std::move(engine)),
        slots_(options.slots),
        page_bytes_(std::max<int64_t>(engine_->pool.page_bytes(), 1)),
        page_limit_(std::min<int64_t>(options.cache_bytes / page_bytes_, 1 << 20)),
        prefixes_(engine_->pool) {
    if (slots_ < 1 || slots_ > longest_step)
      fail<ArgumentError>("there can be from 1 to {} slots, not {}", longest_step, slots_);
    if (page_limit_ < 1) {
      fail<ArgumentError>("the caches need at least {} bytes, for {} tokens", page_bytes_,
                          kv_page_size);
    }
    // Growing later would copy the caches, and so take twice the budget.
    const UpdateLock turn = engine_->take_turn();
    engine_->pool.reserve(/*is_page=*/true, page_limit_);
    engine_->pool.reserve(/*is_page=*/false, slots_);
  }

  ~Implementation() {
    for (const auto& request : running_) drop_caches(*request);
  }
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;

  int64_t context_length() const {
    return std::min(engine_->definition.context_length, page_limit_ * kv_page_size);
  }

  int64_t submit(const Tokens& prompt, const RequestOptions& options) {
    waiting_.push_back(
        std::make_unique<Request>(engine_, ++last_number_, prompt, options, context_length()));
    return last_number_;
  }

  void restrict_next_token(int64_t number, std::span<const std::byte> mask) {
    if (std::ssize(mask) * 8 < engine_->definition.survey.vocabulary_size)
      throw ArgumentError("a mask needs a bit for each token");
    for (const Queue* queue : {&running_, &waiting_}) {
      const auto found = std::ranges::find(*queue, number, &Request::number);
      if (found != queue->end()) (*found)->mask.assign(mask.begin(), mask.end());
    }
  }

  void remove(int64_t number) {
    for (Queue* queue : {&running_, &waiting_}) {
      const auto found = std::ranges::find(*queue, number, &Request::number);
      if (found == queue->end()) continue;
      drop_caches(**found);
      queue->erase(found);
    }
  }

  /// If this is cancelled, the next call gives the events so far.
  std::vector<Event> step() {
    const UpdateLock turn = engine_->take_turn();
    compute_prompts();
    compute_tokens();
    return std::exchange(events_, {});
  }

  SchedulerLoad load() const {
    return {std::ssize(running_), std::ssize(waiting_), held_pages() * page_bytes_, preemptions_};
  }

 private:
  using Queue = std::deque<std::unique_ptr<Request>>;

  int64_t held_pages() const {
    int64_t pages = prefixes_.pages() - prefixes_.idle_pages();
    for (const auto& request : running_)
      pages += std::ssize(request->text.pages) - std::ssize(request->shared);
    return pages;
  }

  /// Gives a running request the pages for so many tokens, unless that would exceed the budget.
  bool provide_pages(Request& request, int64_t tokens) {
    const int64_t lacking = pages_for(tokens) - std::ssize(request.text.pages);
    if (lacking <= 0) return true;
    const int64_t room = page_limit_ - held_pages() - lacking;
    if (room < 0) return false;
    while (prefixes_.idle_pages() > room) prefixes_.evict();
    for (int64_t n = 0; n < lacking; ++n)
      request.text.pages.push_back(engine_->pool.take(/*is_page=*/true));
    return true;
  }

  void drop_caches(Request& request) {
    Text::State& text = request.text;
    engine_->pool.give_back(/*is_page=*/true, std::span(text.pages).subspan(request.shared.size()));
    engine_->pool.give_back(/*is_page=*/false, std::exchange(text.slot, {}));
    prefixes_.release(std::exchange(request.shared, {}));
    text.pages.clear();
    text.computed = 0;
  }

  /// Starts the request that has waited longest, if there is room for it.
  bool admit() {
    if (waiting_.empty() || std::ssize(running_) == slots_) return false;
    Request& request = *waiting_.front();
    const std::span<const int64_t> tokens = request.text.tokens;
    request.shared =
        prefixes_.acquire(tokens.first(std::max<int64_t>(request.prompt_length - 2, 0)));
    for (const PrefixCache::Entry* entry : request.shared)
      request.text.pages.push_back(entry->page);
    // With a page to spare for each of the others, it is seldom preempted at once.
    const int64_t lacking = pages_for(std::ssize(tokens)) - std::ssize(request.shared);
    if (held_pages() + lacking + std::ssize(running_) > page_limit_) {
      drop_caches(request);
      return false;
    }
    request.text.computed = std::ssize(request.shared) * kv_page_size;
    request.cached_tokens = request.cached_tokens.value_or(request.text.computed);
    running_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
    return provide_pages(request, std::ssize(tokens));
  }

  /// The youngest request gives way, so the oldest always comes to its end.
  void preempt() {
    drop_caches(*running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++preemptions_;
  }

  /// Prompts go one after another, so each finds the pages of all earlier ones.
  void compute_prompts() {
    const bool is_anyone_waiting = !running_.empty() && running_.front()->is_past_prompt();
    int64_t room = is_anyone_waiting ? prompt_tokens_beside_others : longest_step;
    while (room > 2 && ((!running_.empty() && !running_.back()->is_past_prompt()) || admit())) {
      Request& request = *running_.back();
      // The bits of a recurrent state do depend on where its prompt is cut.
      const bool is_recurrent = engine_->pool.has_recurrent_states();
      const int64_t length = chunk_length(request.prompt_length - request.text.computed,
                                          is_recurrent ? longest_step : room);
      room -= length;
      const std::optional<Tensor> logits = compute({&request}, length);
      if (!logits) continue;
      if (!is_recurrent) publish_pages(request);
      draw(request, logits->values<float>());
    }
  }

  void publish_pages(Request& request) {
    const Text::State& text = request.text;
    while (std::ssize(request.shared) < text.computed / kv_page_size &&
           prefixes_.publish(request.shared, text.tokens, text.pages[request.shared.size()])) {
    }
  }

  void compute_tokens() {
    std::vector<Request*> batch;
    for (size_t n = 0; n < running_.size(); ++n) {
      Request& request = *running_[n];
      // The caller may want to restrict the token after one that it has not seen yet.
      if (!request.is_past_prompt() ||
          std::ranges::count(events_, request.number, &Event::request) > 0)
        continue;
      while (n < running_.size() && !provide_pages(request, request.text.computed + 1)) preempt();
      if (n < running_.size()) batch.push_back(&request);
    }
    const std::optional<Tensor> logits = batch.empty() ? std::nullopt : compute(batch, 1);
    const int64_t vocabulary = engine_->definition.survey.vocabulary_size;
    for (int n = 0; logits && n < count(batch); ++n) {
      draw(*batch[n], logits->values<float>().subspan(n * vocabulary, vocabulary));
    }
  }

  /// If the step fails, its requests end with that error.
  std::optional<Tensor> compute(const std::vector<Request*>& batch, int64_t length) {
    try {
      return engine_->run_step(map_each(batch, [](Request* x) { return &x->text; }), length, false);
    } catch (const CancelledError&) {
      // A recurrent state may be half replaced.
      while (engine_->pool.has_recurrent_states() && !running_.empty()) preempt();
      throw;
    } catch (const Error& error) {
      for (const Request* request : batch)
        report({request->number, {}, Event::Finish::Error, error.what()});
      return std::nullopt;
    }
  }

  void draw(Request& request, std::span<const float> logits) {
    if (request.text.pending() > 0) return;
    try {
      report(request.advance(logits));
    } catch (const Error& error) {
      report({request.number, {}, Event::Finish::Error, error.what()});
    }
  }

  void report(Event event) {
    if (event.finish != Event::Finish::None) remove(event.request);
    events_.push_back(std::move(event));
  }

  const std::shared_ptr<Engine> engine_;
  const int64_t slots_;
  const int64_t page_bytes_;
  const int64_t page_limit_;
  PrefixCache prefixes_;
  /// Both are in the order of arrival. Only the last running request may be within its prompt.
  Queue running_;
  Queue waiting_;
  std::vector<Event> events_;
  int64_t last_number_ = 0;
  int64_t preemptions_ = 0;
};

Scheduler::Scheduler(const Model& model, const SchedulerOptions& options)
    : implementation_(std::make_unique<Implementation>(model.engine_, options)) {}

Scheduler::~Scheduler() = default;

int64_t Scheduler::context_length() const { return implementation_->context_length(); }
void Scheduler::cancel(int64_t request) { implementation_->remove(request); }
std::vector<Event> Scheduler::step() { return implementation_->step(); }
SchedulerLoad Scheduler::load() const { return implementation_->load(); }

int64_t Scheduler::submit(const Tokens& prompt, const RequestOptions& options) {
  return implementation_->submit(prompt, options);
}

void Scheduler::restrict_next_token(int64_t request, std::span<const std::byte> mask) {
  implementation_->restrict_next_token(request, mask);
}

}  // namespace plait::lm
