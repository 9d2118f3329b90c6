#include "lm/engine.h"

#include "base/containers.h"
#include "base/text.h"
#include "runtime/memory/array.h"

// A step has either some tokens of one text, or one token of each of several. Which of the two a
// token is in depends on its own text alone, and so do its logits.

namespace plait::lm {
namespace {

std::vector<TensorInfo> step_inputs(const std::vector<CacheType>& caches) {
  const auto open = [](const char* name) { return Dimension{std::nullopt, name}; };
  const Dimension texts = open("texts");
  std::vector<TensorInfo> inputs{{"tokens", DType::Int64, {{texts, open("length")}}},
                                 {"starts", DType::Int64, {{texts}}},
                                 {"page_table", DType::Int64, {{texts, open("pages")}}},
                                 {"slots", DType::Int64, {{texts}}},
                                 {"wanted", DType::Int64, {{open("wanted")}}}};
  for (const auto& [is_paged, dtype, sizes] : caches) {
    std::vector shape{open(is_paged ? "pool_pages" : "pool_slots")};
    for (const int64_t size : sizes) shape.push_back({size, {}});
    inputs.push_back({text("cache{}", inputs.size() - StepInputCount), dtype, shape});
  }
  return inputs;
}

std::shared_ptr<Step::Trace> start_trace(Engine::Definition& model, Purpose purpose,
                                         const Tensors& arguments) {
  const auto update = [&](const std::string& layer, const Tensor& x) -> std::optional<Tensor> {
    const auto found = model.adapter.find(layer);
    if (found == model.adapter.end()) return std::nullopt;
    return found->second[1].multiply(found->second[0].multiply(x));
  };
  return std::make_shared<Step::Trace>(
      Step::Trace{model.weights, model.survey, purpose, model.context_length, model.cache_type,
                  part(arguments, 0, StepInputCount), part(arguments, StepInputCount), update});
}

Tensor integer_list(const std::vector<int64_t>& values) { return {{std::ssize(values)}, values}; }

/// Rows of logits, which several steps fill in.
class LogitRows {
 public:
  LogitRows(int64_t rows, int64_t vocabulary)
      : array_(Array::uninitialized(DType::Float32, {rows, vocabulary})) {}

  void set(int64_t first_row, std::span<const float> values) const {
    std::ranges::copy(values,
                      reinterpret_cast<float*>(array_.data()) + first_row * array_.sizes[1]);
  }

  Tensor finish() const {
    return Tensor::borrow(array_.dtype, array_.sizes, array_.bytes(), array_.memory);
  }

 private:
  Array array_;
};

}  // namespace

void Engine::survey(Definition& definition) {
  struct Surveyed {};
  const std::vector<TensorInfo> inputs = step_inputs({});
  // No two of these sizes agree, so an architecture that confuses them is found out.
  const auto example = [](const std::vector<int64_t>& shape) {
    return Tensor(shape, std::vector<int64_t>(shape[0] * (shape.size() > 1 ? shape[1] : 1)));
  };
  detail::KeyedCall call{
      {},
      {example({2, 5}), example({2}), example({2, 1}), example({2}), example({3})},
      [&](const Tensors& arguments) -> detail::KeyedTrace {
        const Tensor logits = Step::Trace::run(start_trace(definition, Purpose::Survey, arguments),
                                               definition.architecture);
        definition.survey.vocabulary_size = logits.size(2).value();
        throw Surveyed();
      }};
  call.inputs = &inputs;
  try {
    detail::KeyedProgram({}, /*plain_results=*/true, 1).run(call);
  } catch (const Surveyed&) {
    return;
  }
}

Engine::Engine(Definition given, const JitOptions& options)
    : definition(std::move(given)),
      pool(definition.survey.caches),
      loss_program(options, /*plain_results=*/true, /*capacity=*/8),
      inputs_(step_inputs(definition.survey.caches)),
      program_(options, /*plain_results=*/true, /*capacity=*/16),
      turn_(integer_list({0})) {}

UpdateLock Engine::take_turn() const {
  return UpdateLock({turn_},
                    "a handler used a language model while that was running: have the handler take "
                    "note, and make the call once the other has returned");
}

Text::State::~State() {
  engine->pool.give_back(/*is_page=*/true, pages);
  engine->pool.give_back(/*is_page=*/false, slot);
}

Text Engine::new_text() { return Text(std::make_shared<Text::State>(shared_from_this())); }

Tokens Engine::tokens_of(const Text::State& text) const {
  const UpdateLock turn = take_turn();
  return text.tokens;
}

Tokens Text::tokens() const { return state_->engine->tokens_of(*state_); }

void Engine::check_tokens(const Tokens& tokens, int64_t earlier) const {
  if (tokens.empty()) throw ArgumentError("a text needs at least one token");
  if (const int64_t length = earlier + std::ssize(tokens); length > definition.context_length) {
    fail<ArgumentError>("the text has {} tokens, and the model's context has room for {}", length,
                        definition.context_length);
  }
  for (const int64_t token : tokens) {
    if (token >= 0 && token < definition.survey.vocabulary_size) continue;
    fail<ArgumentError>("the token {} is not among the {} of the model's vocabulary", token,
                        definition.survey.vocabulary_size);
  }
}

Engine::States Engine::states_of(const std::vector<Text>& texts) const {
  const States states = map_each(texts, [](const Text& text) { return text.state_.get(); });
  for (const Text::State* state : states) {
    if (state->engine.get() != this) throw ArgumentError("the text belongs to another model");
  }
  if (std::set(states.begin(), states.end()).size() < states.size()) {
    throw ArgumentError("a text is listed twice");
  }
  return states;
}

/// The step takes the first `length` of each text's pending tokens.
detail::KeyedCall Engine::prepare_step(const States& texts, int64_t length, bool wants_all) {
  int64_t table_width = 0;
  for (Text::State* text : texts) {
    const int64_t needed = (text->computed + length + kv_page_size - 1) / kv_page_size;
    while (std::ssize(text->pages) < needed) text->pages.push_back(pool.take(/*is_page=*/true));
    if (text->slot.empty()) text->slot.push_back(pool.take(/*is_page=*/false));
    table_width = std::max(table_width, needed);
  }
  Tokens tokens;
  std::vector<int64_t> table;
  for (const Text::State* text : texts) {
    std::copy_n(text->tokens.begin() + text->computed, length, std::back_inserter(tokens));
    const size_t end = table.size() + table_width;
    table.insert(table.end(), text->pages.begin(), text->pages.end());
    table.resize(end, text->pages[0]);
  }
  std::vector<int64_t> wanted(wants_all ? length : 1);
  std::iota(wanted.begin(), wanted.end(), length - std::ssize(wanted));
  const Tensors inputs{Tensor({std::ssize(texts), length}, tokens),
                       integer_list(map_each(texts, [](auto* text) { return text->computed; })),
                       Tensor({std::ssize(texts), table_width}, table),
                       integer_list(map_each(texts, [](auto* text) { return text->slot[0]; })),
                       integer_list(wanted)};

  const auto trace_step = [this](const Tensors& arguments) {
    const auto trace = start_trace(definition, Purpose::Inference, arguments);
    const Tensor logits = Step::Trace::run(trace, definition.architecture);
    detail::KeyedTrace traced{.results = joined({logits}, trace->caches), .writes_at_once = true};
    for (int n = 0; n < count(trace->caches); ++n) {
      traced.donations.emplace_back(StepInputCount + n, 1 + n);
    }
    return traced;
  };
  const auto leave_to_plait = [](const auto& shapes) {
    return std::vector<std::span<std::byte>>(shapes.size());
  };
  return {{}, joined(inputs, pool.caches), trace_step, std::nullopt, leave_to_plait, &inputs_};
}

Tensor Engine::run_step(const States& texts, int64_t length, bool wants_all) {
  Tensors results;
  try {
    results = program_.run(prepare_step(texts, length, wants_all)).tensors;
  } catch (...) {
    // A KV cache was written only past its text's end, but a recurrent state may be half replaced.
    for (Text::State* text : pool.has_recurrent_states() ? texts : States()) text->computed = 0;
    throw;
  }
  pool.caches = part(results, 1);
  for (Text::State* text : texts) text->computed += length;
  return results[0];
}

Tensor Engine::logits(const Tokens& tokens) {
  check_tokens(tokens);
  const LogitRows rows(std::ssize(tokens), definition.survey.vocabulary_size);
  Text::State text(shared_from_this());
  text.tokens = tokens;
  const UpdateLock turn = take_turn();
  while (text.pending() > 0) {
    const int64_t first = text.computed;
    rows.set(first, run_step({&text}, chunk_length(text.pending()), true).values<float>());
  }
  return rows.finish();
}

Tensor Engine::extend(const std::vector<Text>& texts, const std::vector<Tokens>& tokens) {
  if (texts.size() != tokens.size()) {
    fail<ArgumentError>("extend: {} lists of tokens came for {} texts", tokens.size(),
                        texts.size());
  }
  const States states = states_of(texts);
  const UpdateLock turn = take_turn();
  std::vector<Tokens> wholes;
  for (int n = 0; n < count(states); ++n) {
    check_tokens(tokens[n], std::ssize(states[n]->tokens));
    wholes.push_back(joined(states[n]->tokens, tokens[n]));
  }
  try {
    return replace_tokens(states, map_each(wholes, [](const Tokens& whole) { return &whole; }));
  } catch (...) {
    // The texts are as they were. The next call computes whatever of them the caches now lack.
    for (int n = 0; n < count(states); ++n) {
      set_tokens(*states[n], part(wholes[n], 0, count(wholes[n]) - count(tokens[n])));
    }
    throw;
  }
}

Tensor Engine::catch_up(const std::vector<Text>& texts, const std::vector<const Tokens*>& tokens) {
  const States states = states_of(texts);
  const UpdateLock turn = take_turn();
  return replace_tokens(states, tokens);
}

/// A recurrent state cannot go back, so it starts afresh if any of its tokens goes.
void Engine::set_tokens(Text::State& text, const Tokens& tokens) const {
  const int64_t common = std::ranges::mismatch(text.tokens, tokens).in2 - tokens.begin();
  if (common < text.computed) text.computed = pool.has_recurrent_states() ? 0 : common;
  text.tokens = tokens;
}

Tensor Engine::replace_tokens(const States& texts, const std::vector<const Tokens*>& tokens) {
  const int64_t vocabulary = definition.survey.vocabulary_size;
  const LogitRows rows(std::ssize(texts), vocabulary);
  std::vector<int> singles;
  for (int n = 0; n < count(texts); ++n) {
    Text::State& text = *texts[n];
    // The last token is always computed, for its logits.
    set_tokens(text, part(*tokens[n], 0, count(*tokens[n]) - 1));
    text.tokens.push_back(tokens[n]->back());
    if (text.pending() == 1) {
      singles.push_back(n);
      continue;
    }
    while (text.pending() > 0) {
      rows.set(n, run_step({&text}, chunk_length(text.pending()), false).values<float>());
    }
  }
  for (int first = 0; first < count(singles); first += longest_step) {
    const auto batch = part(singles, first, std::min<int>(first + longest_step, count(singles)));
    const Tensor logits = run_step(map_each(batch, [&](int n) { return texts[n]; }), 1, false);
    for (int n = 0; n < count(batch); ++n) {
      rows.set(batch[n], logits.values<float>().subspan(n * vocabulary, vocabulary));
    }
  }
  return rows.finish();
}

/// The texts of a trial give their pages back at once, so it must run within the same turn.
detail::KeyedCall Engine::prepare_trial(int64_t texts, int64_t length, int64_t earlier) {
  if (texts < 1 || length < 1 || earlier < 0 || std::max(texts, length) > longest_step ||
      earlier > definition.context_length - length) {
    fail<ArgumentError>("a step has from 1 to {} texts and tokens, within a context of {}",
                        longest_step, definition.context_length);
  }
  std::vector<std::unique_ptr<Text::State>> states(texts);
  for (auto& state : states) {
    state = std::make_unique<Text::State>(shared_from_this());
    state->tokens.resize(earlier + length);
    state->computed = earlier;
  }
  return prepare_step(map_each(states, [](const auto& state) { return state.get(); }), length,
                      false);
}

std::string Engine::explain(int64_t texts, int64_t length) {
  const UpdateLock turn = take_turn();
  return program_.explain(prepare_trial(texts, length, 0));
}

std::vector<KernelProfile> Engine::profile(int64_t texts, int64_t length, int64_t earlier) {
  const UpdateLock turn = take_turn();
  return program_.profile(prepare_trial(texts, length, earlier));
}

}  // namespace plait::lm
