#include "plait/elementwise.h"

#include <array>

#include "binding.h"
#include "plait/activations.h"

namespace plait::python {
namespace {

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Operand&, const Operand&);

template <class Function>
struct Entry {
  const char* name;
  Function function;
  const char* description = "";
};

constexpr auto unary_functions = std::to_array<Entry<Unary>>({
    {"abs", abs, "The absolute value, which is real for a complex number."},
    {"acos", acos, "The inverse cosine, in radians."},
    {"acosh", acosh, "The inverse hyperbolic cosine."},
    {"angle", angle,
     "The argument of a complex number. A real one has pi below 0, and otherwise 0."},
    {"asin", asin, "The inverse sine, in radians."},
    {"asinh", asinh, "The inverse hyperbolic sine."},
    {"atan", atan, "The inverse tangent, in radians."},
    {"atanh", atanh, "The inverse hyperbolic tangent."},
    {"bitwise_invert", bitwise_invert, "Flips every bit."},
    {"cbrt", cbrt, "The real cube root."},
    {"ceil", ceil, "Rounds up to a whole number."},
    {"conj", conj, "The complex conjugate."},
    {"cos", cos, "The cosine of an angle in radians."},
    {"cosh", cosh, "The hyperbolic cosine."},
    {"erf", erf, "The error function."},
    {"erfc", erfc, "1 - erf(x), accurate for large x too."},
    {"erfinv", erfinv, "The inverse of the error function."},
    {"exp", exp, "e to the power of x."},
    {"exp2", exp2, "2 to the power of x."},
    {"expm1", expm1, "exp(x) - 1, accurate near 0 too."},
    {"floor", floor, "Rounds down to a whole number."},
    {"hardswish", hardswish, "x * hardsigmoid(x)"},
    {"imag", imag, "The imaginary part."},
    {"isfinite", isfinite, "Whether each element is neither infinite nor NaN."},
    {"isinf", isinf, "Whether each element is infinite."},
    {"isnan", isnan, "Whether each element is NaN."},
    {"log", log, "The natural logarithm."},
    {"log10", log10, "The logarithm to base 10."},
    {"log1p", log1p, "log(1 + x), accurate near 0 too."},
    {"log2", log2, "The logarithm to base 2."},
    {"logical_not", logical_not, "Whether each element is zero."},
    {"logsigmoid", logsigmoid, "log(sigmoid(x)), without overflow."},
    {"mish", mish, "x * tanh(softplus(x))"},
    {"negative", negative, "-x"},
    {"positive", positive, "+x"},
    {"real", real, "The real part."},
    {"reciprocal", reciprocal, "1 / x"},
    {"relu", relu, "max(x, 0), whose slope at 0 is 0."},
    {"round", round, "Rounds to the nearest whole number, and halves to the even one."},
    {"rsqrt", rsqrt, "1 / sqrt(x)"},
    {"selu", selu, "`elu`, with the alpha and the factor that keep mean 0 and variance 1."},
    {"sigmoid", sigmoid, "1 / (1 + exp(-x))"},
    {"sign", sign, "x / abs(x), or 0 for 0."},
    {"signbit", signbit, "Whether the sign bit is set, as it is for -0.0."},
    {"silu", silu, "x * sigmoid(x)"},
    {"sin", sin, "The sine of an angle in radians."},
    {"sinh", sinh, "The hyperbolic sine."},
    {"softplus", softplus, "log(1 + exp(x)), without overflow."},
    {"softsign", softsign, "x / (1 + abs(x))"},
    {"sqrt", sqrt, "The square root."},
    {"square", square, "x * x"},
    {"tan", tan, "The tangent of an angle in radians."},
    {"tanh", tanh, "The hyperbolic tangent."},
    {"trunc", trunc, "Rounds toward zero to a whole number."},
});

constexpr auto binary_functions = std::to_array<Entry<Binary>>({
    {"add", add, "x1 + x2"},
    {"atan2", atan2, "The angle of the point (x2, x1), in radians."},
    {"bitwise_and", bitwise_and, "x1 & x2"},
    {"bitwise_left_shift", bitwise_left_shift, "x1 << x2, which is 0 for a count out of range."},
    {"bitwise_or", bitwise_or, "x1 | x2"},
    {"bitwise_right_shift", bitwise_right_shift, "x1 >> x2, which keeps the sign."},
    {"bitwise_xor", bitwise_xor, "x1 ^ x2"},
    {"complex", complex, "The complex number with real part x1 and imaginary part x2."},
    {"copysign", copysign, "The magnitude of x1 with the sign of x2."},
    {"divide", divide, "x1 / x2, which is float32 for integers."},
    {"floor_divide", floor_divide, "x1 // x2: the quotient rounded down."},
    {"fmax", fmax, "The larger of the two, which is NaN only if both are."},
    {"fmin", fmin, "The smaller of the two, which is NaN only if both are."},
    {"fmod", fmod, "What trunc_divide leaves, which has the sign of x1."},
    {"hypot", hypot, "sqrt(x1**2 + x2**2), without overflow."},
    {"ldexp", ldexp, "x1 * 2**x2, in the type of x1."},
    {"logaddexp", logaddexp, "log(exp(x1) + exp(x2)), without overflow."},
    {"logical_and", logical_and, "Whether neither is zero."},
    {"logical_or", logical_or, "Whether either is not zero."},
    {"logical_xor", logical_xor, "Whether exactly one is zero."},
    {"maximum", maximum, "The larger of the two, or NaN if either is."},
    {"minimum", minimum, "The smaller of the two, or NaN if either is."},
    {"multiply", multiply, "x1 * x2"},
    {"nextafter", nextafter, "The float next to x1 in the direction of x2."},
    {"polar", polar, "The complex number with absolute value x1 and argument x2."},
    {"pow", pow, "x1 ** x2"},
    {"remainder", remainder, "x1 % x2, which has the sign of x2."},
    {"subtract", subtract, "x1 - x2"},
    {"trunc_divide", trunc_divide, "The quotient rounded toward zero."},
});

struct Comparison {
  const char* name;
  const char* method;
  Binary function;
  const char* description;
};

constexpr auto comparisons = std::to_array<Comparison>({
    {"equal", "__eq__", equal, "x1 == x2"},
    {"not_equal", "__ne__", not_equal, "x1 != x2"},
    {"less", "__lt__", less, "x1 < x2"},
    {"less_equal", "__le__", less_equal, "x1 <= x2"},
    {"greater", "__gt__", greater, "x1 > x2"},
    {"greater_equal", "__ge__", greater_equal, "x1 >= x2"},
});

/// Each has a plain, a reflected and an in-place method.
constexpr auto arithmetic_operators = std::to_array<Entry<Binary>>({
    {"add", add},
    {"sub", subtract},
    {"mul", multiply},
    {"truediv", divide},
    {"floordiv", floor_divide},
    {"mod", remainder},
    {"pow", pow},
    {"and", bitwise_and},
    {"or", bitwise_or},
    {"xor", bitwise_xor},
    {"lshift", bitwise_left_shift},
    {"rshift", bitwise_right_shift},
});

constexpr auto unary_operators = std::to_array<Entry<Unary>>({
    {"__abs__", abs},
    {"__invert__", bitwise_invert},
    {"__neg__", negative},
    {"__pos__", positive},
});

/// A wider result of the same kind is narrowed, as in NumPy. `assign` refuses any other type.
Tensor narrowed(const Tensor& result, DType dtype) {
  const bool narrows =
      can_cast(dtype, result.dtype()) &&
      isdtype(dtype, "complex floating") == isdtype(result.dtype(), "complex floating");
  return narrows ? astype(result, dtype) : result;
}

void bind_operators(TensorClass& tensor) {
  for (const auto& entry : unary_operators) {
    tensor.def(entry.name, [apply = entry.function](const Variable& x) { return apply(x); });
  }
  for (const auto& entry : arithmetic_operators) {
    const Binary apply = entry.function;
    const auto method = [&](const char* prefix) { return std::string(prefix) + entry.name + "__"; };
    tensor.def(
        method("__").c_str(), [apply](const Variable& x, const Operand& y) { return apply(x, y); },
        nb::is_operator());
    tensor.def(
        method("__r").c_str(), [apply](const Variable& x, const Operand& y) { return apply(y, x); },
        nb::is_operator());
    tensor.def(
        method("__i").c_str(),
        [apply](Variable& x, const Operand& y) -> Variable& {
          write_to(x, [&](const Tensor& old) { return narrowed(apply(old, y), old.dtype()); });
          return x;
        },
        nb::is_operator(), nb::rv_policy::none);
  }
}

void bind_comparisons(nb::module_& module, TensorClass& tensor) {
  for (const Comparison& entry : comparisons) {
    const Binary apply = entry.function;
    module.def(entry.name, apply, "x1"_a, "x2"_a, entry.description);
    tensor.def(
        entry.method, [apply](const Variable& x, const Operand& y) { return apply(x, y); },
        nb::is_operator());
  }
}

void bind_activations(nb::module_& module) {
  module.def("leaky_relu", leaky_relu, "x"_a, "negative_slope"_a = 0.01,
             "x above 0, and x * negative_slope elsewhere.");
  module.def("prelu", prelu, "x"_a, "weight"_a,
             "`leaky_relu` with one slope, or one for each channel of [batch, channels, ...].");
  module.def("elu", elu, "x"_a, "alpha"_a = 1.0, "x above 0, and alpha * (exp(x) - 1) elsewhere.");
  module.def("celu", celu, "x"_a, "alpha"_a = 1.0,
             "x above 0, and alpha * (exp(x / alpha) - 1) elsewhere.");
  module.def(
      "gelu", gelu, "x"_a, "approximate"_a = "none",
      R"(x times the normal distribution function of x. `approximate` is "none" or "tanh".)");
  module.def("hardsigmoid", hardsigmoid, "x"_a, "slope"_a = 1.0 / 6, "offset"_a = 0.5,
             "slope * x + offset, clipped to the range from 0 to 1.");
  module.def("threshold", threshold, "x"_a, "threshold"_a, "value"_a,
             "x above the threshold, and `value` elsewhere. NaN stays.");
  module.def("hardshrink", hardshrink, "x"_a, "lambd"_a = 0.5,
             "0 within `lambd` of 0, and x elsewhere.");
  module.def("softshrink", softshrink, "x"_a, "lambd"_a = 0.5,
             "Moves each element `lambd` towards 0, but not past it.");
  module.def("glu", glu, "x"_a, "axis"_a = -1,
             "The first half of an axis, times the sigmoid of the second.");
}

}  // namespace

void bind_elementwise(nb::module_& module, TensorClass& tensor) {
  for (const auto& entry : unary_functions) {
    module.def(entry.name, entry.function, "x"_a, entry.description);
  }
  for (const auto& entry : binary_functions) {
    module.def(entry.name, entry.function, "x1"_a, "x2"_a, entry.description);
  }
  bind_operators(tensor);
  bind_comparisons(module, tensor);

  module.def("clip", clip, "x"_a, "min"_a = nb::none(), "max"_a = nb::none(),
             "Moves each element into the range from `min` to `max`. NaN stays.");
  module.def("where", where, "condition"_a, "x1"_a, "x2"_a,
             "x1 where the condition holds, and x2 elsewhere.");
  module.def("nan_to_num", nan_to_num, "x"_a, "nan"_a = 0.0, "posinf"_a = nb::none(),
             "neginf"_a = nb::none(),
             "Replaces NaN and the infinities, by default with 0 and the extreme finite numbers.");
  module.def("scale", scale, "x"_a, "factor"_a, "bias"_a = 0, nb::kw_only(),
             "bias_after_scale"_a = true, "factor * x + bias, or factor * (x + bias).");
  module.def(
      "frexp", frexp, "x"_a,
      "A mantissa whose size is from 0.5 up to 1, and the int32 exponent of 2 that gives x.");
  bind_activations(module);
}

}  // namespace plait::python
