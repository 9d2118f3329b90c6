#include "plait/transforms.h"

#include "autodiff/batching.h"
#include "autodiff/forward.h"
#include "autodiff/reverse.h"
#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/pending.h"
#include "graph/staging.h"
#include "ops/creation.h"
#include "ops/views.h"

namespace plait {
namespace {

using namespace ops;

/// Checks a user's tangents or cotangents against the tensors that they belong to.
Tensors checked_like(Tensors given, const Tensors& models, std::string_view what) {
  if (given.size() != models.size()) {
    fail<ArgumentError>("expected {} {}s, got {}", models.size(), what, given.size());
  }
  for (int n = 0; n < count(given); ++n) {
    if (!is_inexact(models[n].dtype())) given[n] = {};
    if (Node::is_set(given[n])) given[n] = in_type_of(given[n], models[n], text("{} {}", what, n));
  }
  return given;
}

/// Has `variables` hold the last of its arguments while `function` runs on the others.
TensorFunction with_variables_as_arguments(const TensorFunction& function,
                                           const Variables& variables) {
  return [&](const Tensors& all) {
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
}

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
  const BacklogAllowed allowed;
  const Expr size = move_mapped_axes(arguments, axes);
  Tensors placeholders = stand_ins(arguments);
  for (int n = 0; n < count(arguments); ++n) {
    const Shape& shape = shape_of(arguments[n]);
    if (axes[n]) placeholders[n] = input("", {arguments[n].dtype(), part(shape, 1, count(shape))});
  }
  const Staged staged = stage(placeholders, function, {.runs_once = true});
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

Pullback vjp(const TensorFunction& function, const Tensors& arguments, const Variables& variables) {
  const BacklogAllowed allowed;
  const Tensors primals = joined(arguments, map_each(variables, std::mem_fn(&Variable::value)));
  const Staged staged = stage(stand_ins(primals), with_variables_as_arguments(function, variables),
                              {.runs_once = true});
  const auto tape =
      std::make_shared<const Tape>(recognised(staged.function), joined(primals, staged.captured),
                                   std::vector(primals.size(), true));
  const Tensors results = staged.commit(tape->outputs());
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

Pushforward jvp(const TensorFunction& function, const Tensors& arguments, const Tensors& tangents) {
  const BacklogAllowed allowed;
  const Tensors directions = checked_like(tangents, arguments, "tangent");
  const Staged staged = stage(stand_ins(arguments), function, {.runs_once = true});
  const Pushforward all =
      push_forward(staged.function, joined(arguments, staged.captured), directions);
  const Tensors results = staged.commit(all.results);
  return {results, or_zeros(part(all.tangents, staged.effect_count, count(all.tangents)), results)};
}

TensorFunction vmap(TensorFunction function, std::vector<std::optional<int64_t>> axes) {
  return [function = std::move(function), axes = std::move(axes)](const Tensors& arguments) {
    return map_over(function, arguments,
                    axes.empty() ? std::vector<std::optional<int64_t>>(arguments.size(), 0) : axes);
  };
}

Tensor stop_gradient(const Tensor& x) {
  // Only what is traced can be differentiated.
  if (!x.is_traced() || !is_inexact(x.dtype())) return x;
  return composite("stop_gradient", {}, {x}, std::identity(), {},
                   [](const Backward&) { return Tensors(); })[0];
}

TensorFunction custom_vjp(TensorFunction function, BackwardRule rule) {
  return [function = std::move(function), rule = std::move(rule)](const Tensors& arguments) {
    if (!is_staging()) return function(arguments);
    const Staged staged = stage(stand_ins(arguments), function, {.runs_once = true});
    const auto derivative = [rule, own = count(arguments), begin = staged.effect_count,
                             end = staged.effect_count +
                                   staged.result_count](const Backward& backward) {
      if (contains(part(backward.wanted, own, count(backward.wanted)), true)) {
        throw ArgumentError(
            "custom_vjp: a tensor to differentiate is captured by the function: pass it as an "
            "argument");
      }
      const Tensors inputs = part(backward.inputs, 0, own);
      const Tensors results = part(backward.results, begin, end);
      return checked_like(
          rule(inputs, results, or_zeros(part(backward.cotangents, begin, end), results)), inputs,
          "cotangent");
    };
    if (staged.function.outputs.empty()) return Tensors();
    // The number keeps it from being merged with a node that has another rule.
    const Composite whole{std::string(custom_name),
                          {static_cast<int64_t>(Node::next_serial())},
                          staged.function,
                          {},
                          derivative};
    return staged.commit(Node::make(whole, joined(arguments, staged.captured),
                                    map_each(staged.function.outputs, type_of)));
  };
}

}  // namespace plait
