#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "plait/externs.h"
#include "plait/variable.h"

// Functions of functions. They nest in any order and to any depth, inside `jit` or outside. The
// function may assign Variables, and each call of the transformed one does so once.

namespace plait {

using ScalarFunction = std::function<Tensor(const Tensors&)>;

struct ValueAndGrad {
  Tensor value;
  Tensors gradients;
};

/// The gradients of a real tensor of one element, for each argument of a float or complex type.
/// The others get zeros.
PLAIT_API std::function<ValueAndGrad(const Tensors&)> value_and_grad(ScalarFunction function);
PLAIT_API TensorFunction grad(ScalarFunction function);

/// The gradients of `loss` for the present values of `variables`.
PLAIT_API ValueAndGrad value_and_grad(const std::function<Tensor()>& loss,
                                      const Variables& variables);

struct Pullback {
  Tensors results;
  /// From a cotangent for each result, or an unset tensor for zero, to one for each argument.
  TensorFunction pull_back;
};

/// The cotangents of `variables` follow those of `arguments`.
PLAIT_API Pullback vjp(const TensorFunction& function, const Tensors& arguments,
                       const Variables& variables = {});

struct Pushforward {
  Tensors results;
  Tensors tangents;
};

/// The tangents of `variables` follow those of `arguments`.
PLAIT_API Pushforward jvp(const TensorFunction& function, const Tensors& arguments,
                          const Tensors& tangents, const Variables& variables = {});

/// For each result, its derivative for each argument. That has the result's axes, and then the
/// argument's.
using Jacobian = std::vector<Tensors>;
using JacobianFunction = std::function<Jacobian(const Tensors&)>;

/// Forward mode takes time for each element of the arguments, and reverse mode for each element of
/// the results. Those elements must be real floats.
PLAIT_API JacobianFunction jacfwd(TensorFunction function);
PLAIT_API JacobianFunction jacrev(TensorFunction function);
/// The Jacobian of the gradient.
PLAIT_API JacobianFunction hessian(ScalarFunction function);

/// The types of the results. Nothing is computed, and no Variable changes.
PLAIT_API std::vector<TensorSpec> eval_shape(const TensorFunction& function,
                                             const Tensors& arguments);

/// The same function, of which a backward pass keeps only the arguments, and runs it again.
PLAIT_API TensorFunction checkpoint(TensorFunction function);

/// Maps `function` over an axis of each argument, by default the first, and stacks the results
/// along a new first axis. An argument without an axis is passed whole. Each position
/// draws other random numbers.
PLAIT_API TensorFunction vmap(TensorFunction function,
                              std::vector<std::optional<int64_t>> axes = {});

/// Whether a derivative that this thread is taking would pass through `x`. Code that computes with
/// its elements outside Plait would cut that derivative.
PLAIT_API bool is_differentiated(const Tensor& x);

/// The same value, through which no derivative passes.
PLAIT_API Tensor stop_gradient(const Tensor& x);

/// Gives a cotangent for each argument, or an unset tensor for zero.
using BackwardRule = std::function<Tensors(const Tensors& arguments, const Tensors& results,
                                           const Tensors& cotangents)>;

/// `function`, differentiated by `rule`.
PLAIT_API TensorFunction custom_vjp(TensorFunction function, BackwardRule rule);

/// Gives a tangent for each result, or an unset tensor for zero. It must be linear in `tangents`.
using ForwardRule = std::function<Tensors(const Tensors& arguments, const Tensors& results,
                                          const Tensors& tangents)>;

/// `function`, differentiated by `rule` in both modes.
PLAIT_API TensorFunction custom_jvp(TensorFunction function, ForwardRule rule);

}  // namespace plait
