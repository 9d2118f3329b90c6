#include "frontends/nesting.h"

#include "frontends/encodings.h"
#include "graph/known_values.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait::frontends {
namespace {

using namespace ops;

Tensor holds(const Guard& guard) {
  const Tensor value = size_value(guard.value);
  if (guard.relation == Guard::Relation::Nonnegative) return value >= 0;
  return guard.relation == Guard::Relation::Zero ? value == 0 : value != 0;
}

/// Code that the plan may run many times or never. It is traced in the graph around it, and cut out
/// of that once it is known in which encoding its results travel.
class NestedCode {
 public:
  explicit NestedCode(Tracer& tracer)
      : tracer_(tracer), outer_symbols_(Assumptions::current().symbol_count()) {}

  /// Traces more of the code.
  void add(const std::function<void()>& action) {
    Assumptions& assumptions = Assumptions::current();
    const int first_guard = count(assumptions.guards());
    const Tracer::Bindings outer = tracer_.bindings;
    std::vector<Guard> needs;
    const auto leave = [&] {
      tracer_.bindings = outer;
      needs = assumptions.take_requirements(first_guard, outer_symbols_);
    };
    Tensors added;
    try {
      added = collect_effects(action);
    } catch (...) {
      leave();
      throw;
    }
    leave();
    // What the code assumes about sizes from outside must hold only if it runs.
    const Tensors checks = collect_effects([&] {
      for (const Guard& need : needs) {
        require_assumed(holds(need),
                        text("sizes that depend on data do not fit: the model needs {}", need));
      }
    });
    effects_ = joined(joined(std::move(effects_), checks), added);
  }

  Encodings encodings_of(const Values& values) const {
    return map_each(values,
                    [&](const Value& value) { return Encoding::of(value, outer_symbols_); });
  }

  bool has_effects() const { return !effects_.empty(); }
  /// As the first result, the token brings about all the effects in their order.
  Tensor token() const {
    return std::accumulate(effects_.begin(), effects_.end(), size_value(0),
                           [](const Tensor& total, const Tensor& next) { return total + next; });
  }

 private:
  Tracer& tracer_;
  const int outer_symbols_;
  Tensors effects_;
};

/// Gives the functions further inputs, the same for all, in place of the tensors from before
/// `start` that they use. Returns those.
Tensors cut_out(const std::vector<Function*>& functions, uint64_t start) {
  Tensors captured;
  Tensors placeholders;
  TensorSet seen;
  Renaming renamed;
  const auto is_outside = [&](const Tensor& tensor) {
    const Node& node = Node::of(tensor);
    const bool is_number = element_count(shape_of(tensor)) == 1 && tensor.dtype() != DType::String;
    const bool stays = node.as<Constant>() != nullptr
                           ? is_number
                           : node.serial > start || node.as<Literal>() != nullptr;
    if (!stays && seen.insert(tensor).second) {
      captured.push_back(tensor);
      placeholders.push_back(input("", type_of(tensor)));
      renamed.set({tensor}, {placeholders.back()});
    }
    return !stays;
  };
  for (Function* function : functions) {
    for (const Node* node : topological_order(function->outputs, is_outside)) {
      renamed.set(node->results(), node->with_inputs(renamed(node->inputs)));
    }
    function->outputs = renamed(function->outputs);
  }
  for (Function* function : functions) function->inputs = joined(function->inputs, placeholders);
  return captured;
}

bool is_known_true(const Tensor& truth) {
  const auto known = known_values(truth);
  return known && known->front() == 1;
}

/// The body of a loop, traced for a state of the given encodings.
struct TracedRound {
  TracedRound(Tracer& tracer, const LoopDefinition& loop, const Encodings& encodings)
      : code(tracer) {
    for (const Encoding& encoding : encodings) {
      for (const TensorType& type : encoding.carrier_types()) carriers.push_back(input("", type));
    }
    code.add([&] {
      tracer.bindings.counters.push_back(number);
      auto next = carriers.cbegin();
      results = loop.round(number, restore_all(encodings, next));
    });
  }

  const uint64_t start = Node::next_serial();
  NestedCode code;
  const Tensor number = input("", {DType::Int64, {}});
  Tensors carriers;
  RoundResults results;
};

class LoopBuilder {
 public:
  LoopBuilder(Tracer& tracer, const LoopDefinition& loop)
      : loop_(loop), encodings_(NestedCode(tracer).encodings_of(loop.initial)) {
    const int first_symbol = Assumptions::current().symbol_count();
    // Encodings only ever widen, so this ends.
    for (Encodings tried; !round_ || tried != encodings_;) {
      Assumptions::current().discard_late_symbols(first_symbol);
      tried = encodings_;
      round_.emplace(tracer, loop, tried);
      encodings_ = widened_encodings(tried, round_->code.encodings_of(round_->results.state));
    }
  }

  Values build() {
    const RoundResults& results = round_->results;
    const Encodings kept = round_->code.encodings_of({results.kept.begin(), results.kept.end()});
    const bool is_counted = is_known_true(loop_.starts) && is_known_true(results.goes_on);
    const std::optional<Expr> rounds = is_counted ? count_rounds(!kept.empty()) : std::nullopt;
    const auto is_stacked_in_place = [&](int n) { return rounds && kept[n].pattern->is_exact(); };

    Tensors next;
    Tensors boxes;
    Tensors stacked;
    round_->code.add([&] {
      next = carry_all(encodings_, results.state);
      for (int n = 0; n < count(kept); ++n) {
        if (is_stacked_in_place(n)) {
          stacked.push_back(results.kept[n]);
        } else {
          boxes.push_back(input("", {DType::Int64, {}}));
          next.push_back(add_to(boxes.back(), results.kept[n]));
        }
      }
    });
    const Tensors outputs = make_loop(joined(round_->carriers, boxes), next, stacked, rounds);
    auto carrier = outputs.begin();
    Values values = restore_all(encodings_, carrier);
    auto stack = carrier + count(boxes);
    for (int n = 0; n < count(kept); ++n) {
      values.emplace_back(is_stacked_in_place(n) ? *stack++
                                                 : take_out(*carrier++, *kept[n].pattern, true));
    }
    return values;
  }

 private:
  /// A count lets results be written in place, and the loop be differentiated.
  std::optional<Expr> count_rounds(bool is_needed) const {
    if (!loop_.limit) return std::nullopt;
    if (const auto known = known_values(*loop_.limit)) return maximum(known->front(), 0);
    return is_needed ? std::optional(bind_size(maximum(*loop_.limit, 0))) : std::nullopt;
  }

  /// `state` become `next`, and the last of them are boxes, which start empty. The loop also
  /// carries a token, the round's number and whether to go on, but does not give those.
  Tensors make_loop(const Tensors& state, const Tensors& next, const Tensors& stacked,
                    const std::optional<Expr>& rounds) const {
    const Tensor& number = round_->number;
    const Tensor goes_on = input("", {DType::Bool, {}});
    const Tensors own{input("", {DType::Int64, {}}), number, goes_on};
    const Tensors own_next{round_->code.token(), number + 1, round_->results.goes_on};
    Function body{joined(own, state), joined(joined(own_next, next), stacked)};
    const Tensor is_due = loop_.limit ? goes_on & (number < *loop_.limit) : goes_on;
    Function condition{body.inputs, {rounds ? to_tensor(true) : is_due}};
    const int carried = count(body.inputs);
    const Tensors captured = cut_out({&condition, &body}, round_->start);

    Tensors initial =
        joined({size_value(0), size_value(0), loop_.starts}, carry_all(encodings_, loop_.initial));
    initial.resize(carried, size_value(0));
    const Tensors outputs =
        repeat_while({condition, body, carried, rounds}, joined(initial, captured));
    if (round_->code.has_effects()) add_effect(outputs[0]);
    return part(outputs, count(own), count(outputs));
  }

  const LoopDefinition& loop_;
  Encodings encodings_;
  std::optional<TracedRound> round_;
};

/// Runs a loop in which the sequences at these positions of the state are only appended to. What
/// the rounds append is kept and joined on afterwards, so no round copies a sequence.
Values loop_with_appends(Tracer& tracer, const LoopDefinition& loop,
                         const std::map<int, uint64_t>& names) {
  const int symbols = Assumptions::current().symbol_count();
  LoopDefinition appending = loop;
  for (const auto& [n, name] : names) appending.initial[n] = Value();
  appending.round = [&](const Tensor& number, Values state) {
    for (const auto& [n, name] : names) state[n] = Sequence{Tensors(), std::nullopt, name};
    RoundResults results = loop.round(number, state);
    for (const auto& [n, name] : names) {
      const auto* added = std::get_if<Sequence>(&results.state[n].contents);
      if (added == nullptr || added->appended_to != name || results.state[n].presence) {
        throw NeedsWholeSequence{name};
      }
      const std::optional<Pattern> pattern = Encoding::of(Sequence{added->list}, symbols).pattern;
      if (!pattern || !pattern->is_exact() || bit_width(pattern->dtype) < 8) {
        throw NeedsWholeSequence{name};
      }
      results.kept.push_back(stack(*added->list));
      results.state[n] = Value();
    }
    return results;
  };
  Values values = LoopBuilder(tracer, appending).build();
  const int own = count(values) - count(names);
  auto added = values.begin() + own;
  for (const auto& [n, name] : names) {
    const Tensor rounds = added++->tensor();
    const Shape& shape = shape_of(rounds);
    values[n] = extended(loop.initial[n].sequence(),
                         reshape(rounds, joined({shape[0] * shape[1]}, part(shape, 2))));
  }
  return part(values, 0, own);
}

/// Decides a flag, which is a formula that is 0 or 1. Without an example, it guesses typical sizes.
bool decide_flag(Tracer& tracer, const Expr& flag) {
  const Assumptions& assumptions = Assumptions::current();
  if (assumptions.is_for_sole_specialization()) return specialize(flag) != 0;
  const bool is_guess = depends_on_data(flag) && !assumptions.known().evaluate(flag);
  tracer.guessed_branches += is_guess ? 1 : 0;
  const bool expects_true = (estimate(flag) != 0) != (is_guess && tracer.doubts_branches);
  return expects_true ? assume_at_least(flag, 1) : !assume_equal(flag, 0);
}

/// Gives nothing if one program cannot hold both branches.
std::optional<Values> try_both_branches(Tracer& tracer, const Tensor& condition,
                                        const std::function<Values(bool)>& chosen) {
  const int first_symbol = Assumptions::current().symbol_count();
  try {
    return branch_on(
        tracer, condition, [&] { return chosen(true); }, [&] { return chosen(false); });
  } catch (const NeedsExample&) {
    throw;
  } catch (const CancelledError&) {
    throw;
  } catch (const Error&) {
    if (Assumptions::current().is_for_sole_specialization()) throw;
  }
  Assumptions::current().discard_late_symbols(first_symbol);
  return std::nullopt;
}

}  // namespace

Values branch_on(Tracer& tracer, const Tensor& condition, const std::function<Values()>& if_true,
                 const std::function<Values()>& if_false) {
  const uint64_t start = Node::next_serial();
  std::array code{NestedCode(tracer), NestedCode(tracer)};
  std::array<Values, 2> results;
  code[1].add([&] { results[1] = if_true(); });
  code[0].add([&] { results[0] = if_false(); });
  if (results[0].size() != results[1].size()) {
    fail<FormatError>("the branches have {} and {} outputs", results[1].size(), results[0].size());
  }
  const Encodings encodings =
      widened_encodings(code[1].encodings_of(results[1]), code[0].encodings_of(results[0]));
  std::vector<Function> cases(2);
  for (const int side : {0, 1}) {
    Tensors carriers;
    code[side].add([&] { carriers = carry_all(encodings, results[side]); });
    cases[side].outputs = joined({code[side].token()}, carriers);
  }
  const Tensors captured = cut_out({&cases[0], &cases[1]}, start);
  const Tensors outputs = branch(cast(condition, DType::Int64), cases, captured);
  if (code[0].has_effects() || code[1].has_effects()) add_effect(outputs[0]);
  auto carrier = outputs.begin() + 1;
  return restore_all(encodings, carrier);
}

Values choose_branch(Tracer& tracer, const Tensor& condition,
                     const std::function<Values(bool)>& chosen) {
  const auto known = known_values(condition);
  if (known && !depends_on_data(known->front())) return chosen(decide_flag(tracer, known->front()));
  if (!tracer.is_static_value(condition)) {
    const int guesses = tracer.guessed_branches;
    if (auto values = try_both_branches(tracer, condition, chosen)) return *std::move(values);
    // An inner branch that cannot run at all may be one that is never taken. Giving up on that
    // account would cost a specialisation for each outcome of this condition.
    if (tracer.guessed_branches > guesses && !tracer.doubts_branches) {
      const ScopedValue<bool> doubting(tracer.doubts_branches, true);
      if (auto values = try_both_branches(tracer, condition, chosen)) return *std::move(values);
    }
  }
  if (tracer.has_value(condition)) return chosen(tracer.value_of(condition).at(0).integer() != 0);
  return chosen(
      decide_flag(tracer, known ? known->front() : bind_size(cast(condition, DType::Int64))));
}

Values loop_over(Tracer& tracer, const LoopDefinition& loop) {
  std::map<int, uint64_t> names;
  for (int n = 0; n < count(loop.initial); ++n) {
    if (std::holds_alternative<Sequence>(loop.initial[n].contents) && !loop.initial[n].presence) {
      names.emplace(n, Node::next_serial());
    }
  }
  const int first_symbol = Assumptions::current().symbol_count();
  while (!names.empty()) {
    try {
      return loop_with_appends(tracer, loop, names);
    } catch (const NeedsWholeSequence& need) {
      const auto is_it = [&](const auto& entry) { return entry.second == need.name; };
      if (std::erase_if(names, is_it) == 0) throw;
      Assumptions::current().discard_late_symbols(first_symbol);
    }
  }
  return LoopBuilder(tracer, loop).build();
}

}  // namespace plait::frontends
