#include <numbers>

#include "ops/core/core.h"
#include "plait/activations.h"

// Roots, exponentials, logarithms, trigonometry and error functions.

namespace plait {

using namespace ops;

namespace {

constexpr double half_root_pi = 0.5 / std::numbers::inv_sqrtpi;

Tensor function_of(MapOp op, const Tensor& x) { return elementwise(op, {inexact(x)}); }

Tensor function_of(MapOp op, const Operand& x, const Operand& y) {
  return elementwise(op, promote_inexact({x, y}, to_string(op)));
}

/// erfinv(x) / x is smooth in this depth, and further out in its root.
Tensor depth_in_tail(const Tensor& x) { return -log((1 - x) * (1 + x)); }

/// Least-squares fits for the relative error, over the depths that a float32 can reach.
Tensor inverse_error_float32(const Tensor& x) {
  const Tensor depth = depth_in_tail(x);
  const Tensor near =
      polynomial(depth - 1, {1.1273744, 0.24783285, 0.0042504827, -0.0023762395, 0.000100573496,
                             3.7877602e-05, -4.4700882e-06, -3.3570535e-07, 6.89644e-08});
  const Tensor far = polynomial(
      sqrt(depth) - 3, {2.8329768, 1.0016749, 0.0094452435, -0.007636487, 0.0056846337,
                        -0.0035980472, 0.0014958511, -6.290532e-05, -0.0003211089, 0.0001249151});
  return x * where(depth < 4, near, where(isinf(depth), depth, far));
}

/// Starts from Winitzki's closed form, which is right to three digits, and triples them with each
/// step of Halley's method.
Tensor inverse_error_float64(const Tensor& x) {
  constexpr double shape = 0.147;
  const Tensor target = abs(x);
  const Tensor depth = depth_in_tail(x);
  const Tensor middle = 2 / (std::numbers::pi * shape) - depth * 0.5;
  Tensor root = sqrt(sqrt(middle * middle + depth * (1 / shape)) - middle);
  for (int step = 0; step < 3; ++step) {
    const Tensor excess = where(target < 0.5, erf(root) - target, (1 - target) - erfc(root));
    const Tensor newton = excess * half_root_pi * exp(root * root);
    root -= newton / (1 + root * newton);
  }
  return copysign(where(target == 1, depth, root), x);
}

Tensors log_of_summed_exponentials(const Tensors& x) {
  // Equal infinities have no difference.
  const Tensor gap = where(x[0] == x[1], 0, abs(x[0] - x[1]));
  return {maximum(x[0], x[1]) + log1p(exp(-gap))};
}

Tensors share_between_exponentials(const Backward& backward) {
  const Tensor gap = backward.inputs[0] - backward.inputs[1];
  return {backward.cotangents[0] * sigmoid(gap), backward.cotangents[0] * sigmoid(-gap)};
}

}  // namespace

Tensor ops::polynomial(const Tensor& x, const std::vector<double>& coefficients) {
  Tensor total = to_tensor(coefficients.back(), x.dtype());
  for (int n = count(coefficients) - 2; n >= 0; --n) total = total * x + coefficients[n];
  return total;
}

Tensor ops::with_slope(std::string_view name, const Tensor& x, Tensor (*value)(const Tensor&),
                       Tensor (*slope)(const Tensor&, const Tensor&)) {
  const Derivative derivative = [slope](const Backward& backward) {
    return Tensors{backward.cotangents[0] * slope(backward.inputs[0], backward.results[0])};
  };
  const Definition definition = [value](const Tensors& inputs) {
    return Tensors{value(inputs[0])};
  };
  return widened(as_real_float(x, name), [&](const Tensor& wide) {
    return composite(std::string(name), {}, {wide}, definition, {}, derivative)[0];
  });
}

Tensor sqrt(const Tensor& x) { return function_of(MapOp::Sqrt, x); }
Tensor cbrt(const Tensor& x) { return function_of(MapOp::Cbrt, x); }
Tensor exp(const Tensor& x) { return function_of(MapOp::Exp, x); }
Tensor expm1(const Tensor& x) { return function_of(MapOp::Expm1, x); }
Tensor log(const Tensor& x) { return function_of(MapOp::Log, x); }
Tensor log1p(const Tensor& x) { return function_of(MapOp::Log1p, x); }
Tensor log2(const Tensor& x) { return function_of(MapOp::Log2, x); }
Tensor log10(const Tensor& x) { return function_of(MapOp::Log10, x); }
Tensor sin(const Tensor& x) { return function_of(MapOp::Sin, x); }
Tensor cos(const Tensor& x) { return function_of(MapOp::Cos, x); }
Tensor tan(const Tensor& x) { return function_of(MapOp::Tan, x); }
Tensor asin(const Tensor& x) { return function_of(MapOp::Asin, x); }
Tensor acos(const Tensor& x) { return function_of(MapOp::Acos, x); }
Tensor atan(const Tensor& x) { return function_of(MapOp::Atan, x); }
Tensor sinh(const Tensor& x) { return function_of(MapOp::Sinh, x); }
Tensor cosh(const Tensor& x) { return function_of(MapOp::Cosh, x); }
Tensor tanh(const Tensor& x) { return function_of(MapOp::Tanh, x); }
Tensor asinh(const Tensor& x) { return function_of(MapOp::Asinh, x); }
Tensor acosh(const Tensor& x) { return function_of(MapOp::Acosh, x); }
Tensor atanh(const Tensor& x) { return function_of(MapOp::Atanh, x); }
Tensor erf(const Tensor& x) { return function_of(MapOp::Erf, x); }
Tensor erfc(const Tensor& x) { return function_of(MapOp::Erfc, x); }
Tensor hypot(const Operand& x, const Operand& y) { return function_of(MapOp::Hypot, x, y); }
Tensor atan2(const Operand& y, const Operand& x) { return function_of(MapOp::Atan2, y, x); }
Tensor nextafter(const Operand& x, const Operand& y) { return function_of(MapOp::NextAfter, x, y); }

Tensor copysign(const Operand& magnitude, const Operand& sign) {
  return function_of(MapOp::CopySign, magnitude, sign);
}

Tensor exp2(const Tensor& x) { return pow(2.0, inexact(x)); }

Tensor ldexp(const Operand& x, const Operand& exponent) {
  const Tensor value = inexact(to_tensor(x));
  // The power alone may be out of range where the product is not, so it is applied in three parts.
  const Tensor whole =
      clip(cast(as_real_float(to_tensor(exponent), "ldexp"), DType::Float64), -2200, 2200);
  const Tensor third = trunc(whole / 3);
  const Tensor factor = exp2(third);
  return cast(value * factor * factor * exp2(whole - third * 2), value.dtype());
}

std::pair<Tensor, Tensor> frexp(const Tensor& x) {
  const Tensor value = as_real_float(x, "frexp");
  const Tensor size = abs(cast(value, DType::Float64));
  const Tensor is_regular = isfinite(size) & (size != 0);
  const Tensor guess = cast(where(is_regular, floor(log2(size)) + 1, 0), DType::Int32);
  // The logarithm may have rounded across a whole number.
  const Tensor scaled = ldexp(size, -guess);
  const Tensor exponent =
      where(is_regular, where(scaled < 0.5, guess - 1, where(scaled < 1, guess, guess + 1)), 0);
  return {ldexp(value, -exponent), exponent};
}

Tensor fmax(const Operand& x, const Operand& y) {
  const Tensors both = promote({x, y}, "fmax");
  return where((both[0] >= both[1]) | isnan(both[1]), both[0], both[1]);
}

Tensor fmin(const Operand& x, const Operand& y) {
  const Tensors both = promote({x, y}, "fmin");
  return where((both[0] <= both[1]) | isnan(both[1]), both[0], both[1]);
}

Tensor polar(const Operand& magnitude, const Operand& phase) {
  const Tensors both = promote_inexact({magnitude, phase}, "polar");
  const Tensor radians = widen(as_real_float(both[1], "polar"));
  return complex(both[0] * cos(radians), both[0] * sin(radians));
}

Tensor angle(const Tensor& x) {
  if (is_complex(x.dtype())) return atan2(imag(x), real(x));
  const Tensor value = as_real_float(x, "angle");
  return where(isnan(value), value, cast(value < 0, value.dtype()) * std::numbers::pi);
}

Tensor rsqrt(const Tensor& x) {
  return widened(inexact(x), [](const Tensor& wide) { return 1 / sqrt(wide); });
}

Tensor erfinv(const Tensor& x) {
  const auto value = x.dtype() == DType::Float64 ? inverse_error_float64 : inverse_error_float32;
  return with_slope("erfinv", x, value, [](const Tensor& /*x*/, const Tensor& result) {
    return exp(result * result) * half_root_pi;
  });
}

Tensor logaddexp(const Operand& x, const Operand& y) {
  const Tensors both = broadcast_together(promote_inexact({x, y}, "logaddexp"), "logaddexp");
  return widened(as_real_float(both[0], "logaddexp"), [&](const Tensor& wide) {
    return composite("logaddexp", {}, {wide, cast(both[1], wide.dtype())},
                     log_of_summed_exponentials, {}, share_between_exponentials)[0];
  });
}

}  // namespace plait
