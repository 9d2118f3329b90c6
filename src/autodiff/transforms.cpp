#include <utility>

#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/pending.h"
#include "ops/core/core.h"
#include "ops/core/random.h"
#include "trace/staging.h"

namespace plait {
namespace {

using namespace ops;

/// The placeholders that this thread's open transforms differentiate for.
thread_local Tensors differentiated;

ValueAndGrad gradients_of(const Pullback& pullback) {
  const Tensor& value = pullback.results[0];
  if (!is_float(value.dtype()) || !assume_equal(element_count(shape_of(value)), 1)) {
    fail<ArgumentError>("grad: the function must return one real number, not {}", type_of(value));
  }
  return {value, pullback.pull_back({broadcast_to(scalar_like(value, 1), shape_of(value))})};
}

/// Moves each mapped axis to the front, and returns their size.
Expr move_mapped_axes(Tensors& arguments, const std::vector<std::optional<int64_t>>& axes) {
  std::optional<Expr> size;
  for (int n = 0; n < count(arguments); ++n) {
    if (!axes[n]) continue;
    const Tensor moved =
        moveaxis(arguments[n], normalize_axis(*axes[n], rank_of(arguments[n]), "vmap"), 0);
    Shape shape = shape_of(moved);
    if (size && !assume_equal(*size, shape[0])) {
      fail<ArgumentError>("vmap: the mapped axes have the sizes {} and {}", *size, shape[0]);
    }
    size = shape[0] = size.value_or(shape[0]);
    arguments[n] = broadcast_to(moved, shape);
  }
  if (!size) throw ArgumentError("vmap: no argument is mapped");
  return *size;
}

Tensors map_over(const TensorFunction& function, Tensors arguments,
                 const std::vector<std::optional<int64_t>>& axes) {
  if (axes.size() != arguments.size()) {
    fail<ArgumentError>("vmap: {} axes came for {} arguments", axes.size(), arguments.size());
  }
  const NoAutoEvalScope allowed;
  const Expr size = move_mapped_axes(arguments, axes);
  Tensors placeholders = stand_ins(arguments);
  for (int n = 0; n < count(arguments); ++n) {
    const Shape& shape = shape_of(arguments[n]);
    if (axes[n]) placeholders[n] = input("", {arguments[n].dtype(), part(shape, 1)});
  }
  // Each position draws from a random stream of its own, whose state is a further mapped argument.
  placeholders.push_back(input("", {DType::Int64, {}}));
  bool draws = false;
  const auto with_own_stream = [&](const Tensors& all) {
    const Variable state(all.back());
    const ScopedValue<const Variable*> stream(random::scoped_state, &state);
    const ScopedValue<bool> mapping(is_inside_vmap, true);
    Tensors results = function(part(all, 0, count(all) - 1));
    draws = !same(state.value(), all.back());
    return results;
  };
  const Staged staged = stage(placeholders, with_own_stream, {.runs_once = true});
  arguments.push_back(draws ? random::split_stream(size) : size_value(0));
  Tensors outputs = batch(staged.function, joined(arguments, staged.captured), size);
  for (int n = 0; n < count(outputs); ++n) {
    const Shape& plain = shape_of(staged.function.outputs[n]);
    if (n < staged.effect_count) continue;
    if (n < staged.effect_count + staged.result_count) {
      outputs[n] = broadcast_to(outputs[n], joined({size}, plain));
    } else if (shape_of(outputs[n]) != plain) {
      throw ArgumentError(
          "vmap: a variable is assigned a value that differs along the mapped axis");
    }
  }
  return staged.commit(outputs);
}

}  // namespace

Staged stage_for_derivative(const Tensors& primals, const TensorFunction& function,
                            const Variables& variables) {
  const auto with_variables = [&](const Tensors& all) {
    const int first = count(all) - count(variables);
    const Tensors before = map_each(variables, std::mem_fn(&Variable::value));
    for (int n = 0; n < count(variables); ++n) {
      if (!same(variables[n].value(), before[n])) {
        throw ArgumentError("a variable to differentiate is listed twice");
      }
      variables[n].assign(all[first + n]);
    }
    Tensors results = function(part(all, 0, first));
    for (int n = 0; n < count(variables); ++n) {
      if (same(variables[n].value(), all[first + n])) variables[n].assign(before[n]);
    }
    return results;
  };
  const Tensors placeholders = stand_ins(primals);
  const ScopedValue<Tensors> scope(differentiated, joined(differentiated, placeholders));
  return stage(placeholders, with_variables, {.runs_once = true});
}

Pullback vjp(const TensorFunction& function, const Tensors& arguments, const Variables& variables) {
  compute_small_results();
  const NoAutoEvalScope allowed;
  const Tensors primals = joined(arguments, map_each(variables, std::mem_fn(&Variable::value)));
  const Staged staged = stage_for_derivative(primals, function, variables);
  const auto tape =
      std::make_shared<const Tape>(recognised(staged.function), joined(primals, staged.captured),
                                   std::vector(primals.size(), true));
  const Tensors results = staged.commit(tape->outputs());
  note_small_results(results);
  return {results,
          [tape, primals, results, effects = staged.effect_count](const Tensors& cotangents) {
            return or_zeros(tape->pull_back(joined(Tensors(effects),
                                                   checked_like(cotangents, results, "cotangent"))),
                            primals);
          }};
}

std::function<ValueAndGrad(const Tensors&)> value_and_grad(ScalarFunction function) {
  return [function = std::move(function)](const Tensors& arguments) {
    return gradients_of(
        vjp([&](const Tensors& inside) -> Tensors { return {function(inside)}; }, arguments));
  };
}

ValueAndGrad value_and_grad(const std::function<Tensor()>& loss, const Variables& variables) {
  return gradients_of(vjp([&](const Tensors&) -> Tensors { return {loss()}; }, {}, variables));
}

TensorFunction grad(ScalarFunction function) {
  return [both = value_and_grad(std::move(function))](const Tensors& arguments) {
    return both(arguments).gradients;
  };
}

Pushforward jvp(const TensorFunction& function, const Tensors& arguments, const Tensors& tangents,
                const Variables& variables) {
  compute_small_results();
  const NoAutoEvalScope allowed;
  const Tensors primals = joined(arguments, map_each(variables, std::mem_fn(&Variable::value)));
  const Tensors directions = checked_like(tangents, primals, "tangent");
  const Staged staged = stage_for_derivative(primals, function, variables);
  const Pushforward all =
      push_forward(staged.function, joined(primals, staged.captured), directions);
  const Tensors results = staged.commit(all.results);
  note_small_results(results);
  return {results, or_zeros(part(all.tangents, staged.effect_count), results)};
}

TensorFunction vmap(TensorFunction function, std::vector<std::optional<int64_t>> axes) {
  return [function = std::move(function), axes = std::move(axes)](const Tensors& arguments) {
    return map_over(function, arguments,
                    axes.empty() ? std::vector<std::optional<int64_t>>(arguments.size(), 0) : axes);
  };
}

bool is_differentiated(const Tensor& x) {
  const TensorSet sources(differentiated.begin(), differentiated.end());
  bool found = false;
  for (Tensors next{x}; !next.empty() && !found && !sources.empty();) {
    topological_order(std::exchange(next, {}), [&](const Tensor& tensor) {
      if (!tensor.is_traced() || !is_inexact(tensor.dtype()) || has_custom_derivative(tensor) ||
          as_composite(tensor, stop_gradient_name) != nullptr) {
        return true;
      }
      found |= sources.contains(tensor);
      const auto* placeholder = as<Input>(tensor);
      if (placeholder != nullptr && Node::is_set(placeholder->known))
        next.push_back(placeholder->known);
      return false;
    });
  }
  return found;
}

}  // namespace plait
