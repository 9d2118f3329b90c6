#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/pending.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait {
namespace {

using namespace ops;

/// One tensor like `model` for each of its elements, with a one there and zeros elsewhere.
Tensor standard_basis(const Tensor& model, std::string_view name, std::string_view role) {
  if (!is_float(model.dtype())) {
    fail<ArgumentError>("{}: each {} must be of a real float type, not {}", name, role,
                        type_of(model));
  }
  const Expr size = element_count(shape_of(model));
  return reshape(eye(size, size, 0, model.dtype()), joined({size}, shape_of(model)));
}

/// Applies a linear function of several tensors to the basis of the one at `position`.
Tensors on_basis(const TensorFunction& linear, int operands, int position, const Tensor& basis) {
  return vmap([&](const Tensors& direction) {
    Tensors all(operands);
    all[position] = direction[0];
    return linear(all);
  })({basis});
}

/// The function runs once, and its effects with it. Gives its results, and its derivative there as
/// a linear function without effects.
std::pair<Tensors, std::function<Tensors(const Tensors& tangents)>> linearized(
    const TensorFunction& function, const Tensors& arguments) {
  const Staged staged = stage_for_derivative(arguments, function, {});
  const Tensors all = joined(arguments, staged.captured);
  const Tensors outputs = staged.results_among(staged.function.outputs);
  return {staged.commit(call(staged.function, all)),
          [pure = Function{staged.function.inputs, outputs}, all](const Tensors& tangents) {
            const Pushforward pushed = push_forward(pure, all, tangents);
            return or_zeros(pushed.tangents, pushed.results);
          }};
}

}  // namespace

JacobianFunction jacfwd(TensorFunction function) {
  return [function = std::move(function)](const Tensors& arguments) {
    const NoAutoEvalScope allowed;
    const auto [results, linear] = linearized(function, arguments);
    Jacobian jacobian(results.size());
    for (int n = 0; n < count(arguments); ++n) {
      const Tensors columns =
          on_basis(linear, count(arguments), n, standard_basis(arguments[n], "jacfwd", "argument"));
      for (int row = 0; row < count(results); ++row) {
        jacobian[row].push_back(reshape(moveaxis(columns[row], 0, -1),
                                        joined(shape_of(results[row]), shape_of(arguments[n]))));
      }
    }
    return jacobian;
  };
}

JacobianFunction jacrev(TensorFunction function) {
  return [function = std::move(function)](const Tensors& arguments) {
    const Pullback pullback = vjp(function, arguments);
    const Tensors& results = pullback.results;
    return map_each(sequence(0, count(results)), [&](int row) {
      Tensors blocks = on_basis(pullback.pull_back, count(results), row,
                                standard_basis(results[row], "jacrev", "result"));
      for (int n = 0; n < count(blocks); ++n) {
        blocks[n] = reshape(blocks[n], joined(shape_of(results[row]), shape_of(arguments[n])));
      }
      return blocks;
    });
  };
}

JacobianFunction hessian(ScalarFunction function) { return jacfwd(grad(std::move(function))); }

std::vector<TensorSpec> eval_shape(const TensorFunction& function, const Tensors& arguments) {
  const Staged staged = stage(placeholders_like(arguments), function);
  return map_each(staged.results_among(staged.function.outputs),
                  [](const Tensor& result) { return TensorSpec{result.dtype(), result.sizes()}; });
}

}  // namespace plait
