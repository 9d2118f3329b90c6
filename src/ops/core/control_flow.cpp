#include "plait/control_flow.h"

#include "graph/traversal.h"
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
    const int first_update = staged.effect_count + staged.result_count;
    for (const Tensor& effect : part(outputs, 0, staged.effect_count)) {
      token = token + sum_of(effect);
    }
    results = part(outputs, staged.effect_count, first_update);
    updates = part(outputs, first_update);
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

}  // namespace

Tensors cond(const Tensor& condition, const TensorFunction& if_true, const TensorFunction& if_false,
             const Tensors& operands) {
  const Tensor selector = cast(as_truth(condition, "cond"), DType::Int64);
  const Staged yes = stage_body(operands, if_true);
  const Staged no = stage_body(operands, if_false);
  const Variables state = united(yes.assigned, no.assigned);
  const Tensors shared = joined(operands, map_each(state, std::mem_fn(&Variable::value)));
  const Tensors all = joined(joined(shared, yes.captured), no.captured);

  std::optional<Tensors> models;
  const auto make_case = [&](const Staged& staged, int first_captured) {
    return trace_like(all, [&](const Tensors& inside) {
      const Outcome outcome(
          staged, joined(part(inside, 0, count(operands)),
                         part(inside, first_captured, first_captured + count(staged.captured))));
      refuse_late_results(outcome.results, all, "cond");
      Tensors new_state = part(inside, count(operands), count(shared));
      for (int n = 0; n < count(staged.assigned); ++n) {
        new_state[position_of(state, staged.assigned[n])] = outcome.updates[n];
      }
      models = alike(outcome.results, models.value_or(outcome.results), "cond: the second branch");
      return joined(joined({outcome.token}, *models), new_state);
    });
  };
  const Function first = make_case(yes, count(shared));
  const Function second = make_case(no, count(shared) + count(yes.captured));
  const Tensors outputs = branch(selector, {second, first}, all);

  if (yes.effect_count + no.effect_count > 0) add_effect(outputs[0]);
  for (int n = 0; n < count(state); ++n) state[n].assign(outputs[1 + yes.result_count + n]);
  return part(outputs, 1, 1 + yes.result_count);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const TensorFunction& body, const Tensors& initial,
                   std::optional<int64_t> max_iterations) {
  if (max_iterations.value_or(0) < 0) {
    fail<ArgumentError>("while_loop: max_iterations is {}", *max_iterations);
  }
  // The variables that the body assigns are carried too, and only tracing it tells which they are.
  Staged step = stage_body(initial, body);
  const Variables state = step.assigned;
  const Tensors carried = joined(initial, map_each(state, std::mem_fn(&Variable::value)));
  if (!state.empty()) step = stage_body(carried, with_state(body, state));
  const TensorFunction truth = [&](const Tensors& values) -> Tensors {
    return {as_truth(condition(values), "while_loop")};
  };
  const Staged test = stage_body(carried, with_state(truth, state));
  const Tensors assigned_by_test = part(test.function.outputs, test.effect_count + 1);
  if (test.effect_count > 0 || step.assigned.size() != state.size() ||
      !std::ranges::equal(assigned_by_test,
                          part(test.function.inputs, count(initial), count(carried)), same)) {
    throw ArgumentError(
        "while_loop: the condition must not print, assign a variable or have a size that depends "
        "on data");
  }

  // A token goes first, so that the body's effects come before all else in it.
  const Tensors all =
      joined(joined(joined({size_value(0)}, carried), step.captured), test.captured);
  const int end = 1 + count(carried);
  const int end_of_step = end + count(step.captured);
  const auto run_test = [&](const Tensors& inside) {
    return Outcome(test, joined(part(inside, 1, end), part(inside, end_of_step, count(all))))
        .results;
  };
  const auto run_step = [&](const Tensors& inside) {
    const Outcome outcome(step, part(inside, 1, end_of_step));
    return joined(joined({outcome.token}, alike(outcome.results, initial, "while_loop: the body")),
                  outcome.updates);
  };
  const Tensors outputs = repeat_while(
      {trace_like(all, run_test), trace_like(all, run_step), end, max_iterations}, all);

  if (step.effect_count > 0) add_effect(outputs[0]);
  for (int n = 0; n < count(state); ++n) state[n].assign(outputs[1 + count(initial) + n]);
  return part(outputs, 1, 1 + count(initial));
}

Tensor stop_gradient(const Tensor& x) {
  // Only what is traced can be differentiated.
  if (!x.is_traced() || !is_inexact(x.dtype())) return x;
  return composite("stop_gradient", {}, {x}, std::identity(), {},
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
  const Function always =
      trace_like(operands, [](const Tensors&) -> Tensors { return {to_tensor(true)}; });
  const Tensors results = repeat_while({always, step.function, count(carried), rounds}, operands);
  return part(results, 1);
}

}  // namespace plait
