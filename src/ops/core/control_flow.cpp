#include "plait/control_flow.h"

#include "graph/control_flow.h"
#include "ops/core/core.h"
#include "plait/transforms.h"
#include "trace/staging.h"

namespace plait {

using namespace ops;

namespace {

/// Outside `jit`, new numbers in a body must not make a new program.
Staged stage_body(const Tensors& operands, const TensorFunction& body) {
  return stage(placeholders_like(operands), body, {.captures_numbers = !Assumptions::is_active()});
}

int position_of(const Variables& variables, const Variable& wanted) {
  return static_cast<int>(
      std::ranges::find_if(variables, [&](const Variable& one) { return one.is(wanted); }) -
      variables.begin());
}

Variables united(Variables first, const Variables& second) {
  for (const Variable& variable : second) {
    if (position_of(first, variable) == count(first)) first.push_back(variable);
  }
  return first;
}

/// The outputs of one call of a staged body, sorted by what they are.
struct Outcome {
  Outcome(const Staged& staged, const Tensors& arguments) {
    const Tensors outputs = call(staged.function, arguments);
    for (const Tensor& effect : part(outputs, 0, staged.effect_count)) {
      token = token + sum_of(effect);
    }
    results = staged.results_among(outputs);
    updates = part(outputs, staged.effect_count + staged.result_count);
  }

  static Tensor sum_of(const Tensor& effect) {
    return reshape(reduce(MapOp::Add, effect, sequence(0, rank_of(effect))), {});
  }

  /// The token depends on all the body's effects, in order.
  Tensor token = size_value(0);
  Tensors results;
  Tensors updates;
};

Tensors alike(const Tensors& given, const Tensors& models, std::string_view what) {
  if (given.size() != models.size()) {
    fail<ArgumentError>("{} has {} results, not {}", what, given.size(), models.size());
  }
  return map_each(sequence(0, count(given)), [&](int n) {
    return in_type_of(given[n], models[n], text("{}: result {}", what, n));
  });
}

void refuse_late_results(const Tensors& results, const Tensors& operands, std::string_view name) {
  int known = 0;
  for (const Tensor& operand : operands) {
    known = std::max(known, symbols_needed(element_count(shape_of(operand))));
  }
  for (const Tensor& result : results) {
    const Expr size = element_count(shape_of(result));
    if (depends_on_data(size) && symbols_needed(size) > known) {
      fail<ArgumentError>("{}: the size of its result {} depends on data inside it", name,
                          type_of(result));
    }
  }
}

/// Lets a loop's function see the state of the current round, which follows the user's own values.
TensorFunction with_state(const TensorFunction& function, const Variables& state) {
  return [&](const Tensors& all) {
    const int first = count(all) - count(state);
    for (int n = 0; n < count(state); ++n) state[n].assign(all[first + n]);
    return function(part(all, 0, first));
  };
}

/// `selector` is an int64 of rank 0 that is in range. `what` names a case whose results differ from
/// those of the first.
Tensors choose_case(const Tensor& selector, const std::vector<TensorFunction>& functions,
                    const Tensors& operands, std::string_view name,
                    const std::function<std::string(int)>& what) {
  const std::vector<Staged> cases = map_each(
      functions, [&](const TensorFunction& function) { return stage_body(operands, function); });
  Variables state;
  Tensors captured;
  for (const Staged& staged : cases) {
    state = united(std::move(state), staged.assigned);
    captured = joined(std::move(captured), staged.captured);
  }
  const Tensors shared = joined(operands, map_each(state, std::mem_fn(&Variable::value)));
  const Tensors all = joined(shared, captured);

  std::optional<Tensors> models;
  int end = count(shared);
  const auto make_case = [&](int number) {
    const Staged& staged = cases[number];
    const int first = std::exchange(end, end + count(staged.captured));
    return trace_like(all, [&](const Tensors& inside) {
      const Outcome outcome(staged,
                            joined(part(inside, 0, count(operands)), part(inside, first, end)));
      refuse_late_results(outcome.results, all, name);
      Tensors new_state = part(inside, count(operands), count(shared));
      for (int n = 0; n < count(staged.assigned); ++n) {
        new_state[position_of(state, staged.assigned[n])] = outcome.updates[n];
      }
      models = alike(outcome.results, models.value_or(outcome.results), what(number));
      return joined(joined({outcome.token}, *models), new_state);
    });
  };
  const Tensors outputs = branch(selector, map_each(sequence(0, count(cases)), make_case), all);

  const auto has_effects = [](const Staged& staged) { return staged.effect_count > 0; };
  if (std::ranges::any_of(cases, has_effects)) add_effect(outputs[0]);
  const int results = cases[0].result_count;
  for (int n = 0; n < count(state); ++n) state[n].assign(outputs[1 + results + n]);
  return part(outputs, 1, 1 + results);
}

/// A user's loop. Its body takes the number of the round and the state, and gives the next state
/// and then what to stack. Without a condition, it runs `bound` rounds.
struct UserLoop {
  Tensors run() const {
    // The variables that the body assigns are carried too, and only tracing it tells which they
    // are.
    const Tensors numbered = joined({size_value(0)}, initial);
    Staged step = stage_body(numbered, body);
    const Variables state = step.assigned;
    const Tensors carried = joined(numbered, map_each(state, std::mem_fn(&Variable::value)));
    if (!state.empty()) step = stage_body(carried, with_state(body, state));
    if (step.assigned.size() != state.size()) {
      fail<ArgumentError>("{}: the body must assign the same variables each time", name);
    }
    const Staged test = stage_condition(carried, state);

    // A token goes first, so that the body's effects come before all else in it.
    const Tensors all =
        joined(joined(joined({size_value(0)}, carried), step.captured), test.captured);
    const int end = 1 + count(carried);
    const int end_of_step = end + count(step.captured);
    const auto run_test = [&](const Tensors& inside) {
      return Outcome(test, joined(part(inside, 1, end), part(inside, end_of_step))).results;
    };
    const auto run_step = [&](const Tensors& inside) {
      const Outcome outcome(step, part(inside, 1, end_of_step));
      const Tensors kept = part(outcome.results, count(initial));
      refuse_late_results(kept, all, name);
      const Tensors next = alike(part(outcome.results, 0, count(initial)), initial, what());
      return joined(joined(joined({outcome.token, inside[1] + 1}, next), outcome.updates), kept);
    };
    const Tensors outputs = repeat_while({condition ? trace_like(all, run_test) : always_true(all),
                                          trace_like(all, run_step), end, bound},
                                         all);

    if (step.effect_count > 0) add_effect(outputs[0]);
    for (int n = 0; n < count(state); ++n) state[n].assign(outputs[2 + count(initial) + n]);
    return joined(part(outputs, 2, 2 + count(initial)), part(outputs, end));
  }

  Staged stage_condition(const Tensors& carried, const Variables& state) const {
    if (!condition) return {};
    const TensorFunction truth = [&](const Tensors& values) -> Tensors {
      return {as_truth(condition(part(values, 1)), name)};
    };
    Staged test = stage_body(carried, with_state(truth, state));
    const Tensors assigned = part(test.function.outputs, test.effect_count + 1);
    const Tensors unchanged = part(test.function.inputs, 1 + count(initial), count(carried));
    if (test.effect_count == 0 && std::ranges::equal(assigned, unchanged, same)) return test;
    fail<ArgumentError>(
        "{}: the condition must not print, assign a variable or have a size that depends on data",
        name);
  }

  std::string what() const { return text("{}: the body", name); }

  std::string_view name;
  std::function<Tensor(const Tensors&)> condition;
  TensorFunction body;
  Tensors initial;
  std::optional<Expr> bound;
};

/// Gives `next` if it has as many values as `initial`.
Tensors checked_count(Tensors next, const Tensors& initial, std::string_view name) {
  if (next.size() == initial.size()) return next;
  fail<ArgumentError>("{}: the body has {} results, not {}", name, next.size(), initial.size());
}

Tensor one_integer(const Operand& value, std::string_view name, std::string_view role) {
  const Tensor integer = as_int64(value, name);
  if (assume_equal(element_count(shape_of(integer)), 1)) return reshape(integer, {});
  fail<ArgumentError>("{}: {} must be one integer, not {}", name, role, type_of(integer));
}

Expr scan_length(const Tensors& xs, const std::optional<Size>& length, std::string_view name) {
  if (xs.empty() && !length) fail<ArgumentError>("{}: there must be rows or a length", name);
  std::optional<Expr> common = length ? std::optional(length->formula()) : std::nullopt;
  for (const Tensor& x : xs) {
    if (rank_of(x) == 0) fail<ArgumentError>("{}: {} has no rows", name, type_of(x));
    if (common && !assume_equal(*common, shape_of(x)[0])) {
      fail<ArgumentError>("{}: the lengths {} and {} differ", name, *common, shape_of(x)[0]);
    }
    common = common.value_or(shape_of(x)[0]);
  }
  if (!assume_at_least(common.value(), 0))
    fail<ArgumentError>("{}: the length is {}", name, *common);
  return common.value();
}

}  // namespace

Tensors cond(const Tensor& condition, const TensorFunction& if_true, const TensorFunction& if_false,
             const Tensors& operands) {
  const Tensor selector = cast(logical_not(as_truth(condition, "cond")), DType::Int64);
  return choose_case(selector, {if_true, if_false}, operands, "cond",
                     [](int /*number*/) { return "cond: the second branch"; });
}

Tensors switch_case(const Operand& index, const std::vector<TensorFunction>& cases,
                    const Tensors& operands) {
  if (cases.empty()) throw ArgumentError("switch: there must be a case");
  const Tensor selector = clip(one_integer(index, "switch", "the index"), 0, count(cases) - 1);
  return choose_case(selector, cases, operands, "switch",
                     [](int number) { return text("switch: case {}", number); });
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const TensorFunction& body, const Tensors& initial,
                   const std::optional<Size>& max_iterations) {
  const std::optional<Expr> bound =
      max_iterations ? std::optional(max_iterations->formula()) : std::nullopt;
  if (bound && !assume_at_least(*bound, 0)) {
    fail<ArgumentError>("while_loop: max_iterations is {}", *bound);
  }
  const auto round = [&](const Tensors& all) {
    return checked_count(body(part(all, 1)), initial, "while_loop");
  };
  return UserLoop{"while_loop", condition, round, initial, bound}.run();
}

Tensors fori_loop(const Operand& lower, const Operand& upper,
                  const std::function<Tensors(const Tensor& i, const Tensors&)>& body,
                  const Tensors& initial) {
  const Tensor first = one_integer(lower, "fori_loop", "the lower bound");
  const Tensor end = one_integer(upper, "fori_loop", "the upper bound");
  const std::optional<Expr> known_first = plain_integer(lower);
  const std::optional<Expr> known_end = plain_integer(upper);
  if (known_first && known_end) {
    const auto round = [&](const Tensors& all) {
      const Tensor i = *known_first == 0 ? all[0] : all[0] + first;
      return checked_count(body(i, part(all, 1)), initial, "fori_loop");
    };
    return UserLoop{"fori_loop", {}, round, initial, maximum(*known_end - *known_first, 0)}.run();
  }
  const auto round = [&](const Tensors& all) {
    return joined({all[1] + 1}, checked_count(body(all[1], part(all, 2)), initial, "fori_loop"));
  };
  const auto is_below = [&](const Tensors& state) { return state[0] < end; };
  return part(UserLoop{"fori_loop", is_below, round, joined({first}, initial), {}}.run(), 1);
}

Scanned scan(const std::function<Scanned(const Tensors& carry, const Tensors& x)>& body,
             const Tensors& initial, const Tensors& xs, const std::optional<Size>& length,
             bool reverse) {
  const Expr rounds = scan_length(xs, length, "scan");
  const auto round = [&](const Tensors& all) {
    const Tensor position = reverse ? size_value(rounds - 1) - all[0] : all[0];
    const auto row_of = [&](const Tensor& x) { return take(x, position, 0); };
    Scanned next = body(part(all, 1), map_each(xs, row_of));
    return joined(checked_count(std::move(next.carry), initial, "scan"), next.ys);
  };
  const Tensors results = UserLoop{"scan", {}, round, initial, rounds}.run();
  const auto in_order = [&](const Tensor& stack) { return reverse ? flip(stack, 0) : stack; };
  return {part(results, 0, count(initial)), map_each(part(results, count(initial)), in_order)};
}

/// One pass from the first element on does the least work, and a whole loop is one kernel.
Tensors associative_scan(
    const std::function<Tensors(const Tensors& earlier, const Tensors& later)>& combine,
    const Tensors& elements, bool reverse, int64_t axis) {
  constexpr std::string_view name = "associative_scan";
  const Tensors rows = map_each(elements, [&](const Tensor& x) {
    const Tensor moved = moveaxis(x, normalize_axis(axis, rank_of(x), name), 0);
    return reverse ? flip(moved, 0) : moved;
  });
  const Expr length = scan_length(rows, std::nullopt, name);
  if (!assume_at_least(length, 1)) return elements;
  const auto from = [&](const Expr& first, const Expr& size) {
    return map_each(rows, [&](const Tensor& x) { return narrow(x, 0, first, size); });
  };
  const auto as_slice = [&](const Tensor& row) { return moveaxis(expand_dims(row, 0), 0, axis); };
  const auto as_row = [&](const Tensor& slice) { return squeeze(moveaxis(slice, axis, 0), 0); };
  const Tensors first = map_each(from(0, 1), [](const Tensor& x) { return squeeze(x, 0); });
  const auto round = [&](const Tensors& total, const Tensors& row) -> Scanned {
    const Tensors slices = combine(map_each(total, as_slice), map_each(row, as_slice));
    const Tensors next = map_each(alike(slices, map_each(total, as_slice), name), as_row);
    return {next, next};
  };
  const Tensors later = scan(round, first, from(1, length - 1)).ys;
  return map_each(sequence(0, count(rows)), [&](int n) {
    const Tensor all = concat_pieces({expand_dims(first[n], 0), later[n]}, 0);
    return moveaxis(reverse ? flip(all, 0) : all, 0, axis);
  });
}

Tensor stop_gradient(const Tensor& x) {
  // Only what is traced can be differentiated.
  if (!x.is_traced() || !is_inexact(x.dtype())) return x;
  return composite(std::string(stop_gradient_name), {}, {x}, std::identity(), {},
                   [](const Backward&) { return Tensors(); })[0];
}

Tensors ops::repeat_rounds(const Expr& rounds, const Tensors& initial, const Round& round) {
  const Tensors carried = joined({size_value(0)}, initial);
  const Staged step = stage(placeholders_like(carried), [&](const Tensors& before) {
    Tensors after = joined({before[0] + 1}, round(before[0], part(before, 1)));
    for (int n = 1; n < count(before); ++n) {
      after[n] = in_type_of(after[n], before[n], "the state of a loop");
    }
    return after;
  });
  if (step.effect_count > 0) throw UnsupportedError("a size inside this loop depends on data");
  const Tensors operands = joined(carried, step.captured);
  const Tensors results =
      repeat_while({always_true(operands), step.function, count(carried), rounds}, operands);
  return part(results, 1);
}

}  // namespace plait
