#include <array>

#include "base/narrow_types.h"
#include "ops/core/core.h"
#include "runtime/builtins/strings.h"

// Arithmetic, comparisons and logic. The functions of analysis are in elementwise_functions.cpp.

namespace plait {

using namespace ops;

namespace {

Tensor promoted(MapOp op, const Operand& x, const Operand& y, std::string_view name) {
  return elementwise(op, promote({x, y}, name), name);
}

/// Bools add up by `or` and multiply by `and`.
Tensor promoted_or_logical(MapOp op, MapOp on_bools, const Operand& x, const Operand& y) {
  const Tensors operands = promote({x, y}, to_string(op));
  return elementwise(operands[0].dtype() == DType::Bool ? on_bools : op, operands, to_string(op));
}

Tensor logical(MapOp op, const Operand& x, const Operand& y, std::string_view name) {
  return elementwise(op, {to_tensor(x, DType::Bool), to_tensor(y, DType::Bool)}, name);
}

Tensor rounded(MapOp op, const Tensor& x) {
  return is_integer(x.dtype()) || x.dtype() == DType::Bool ? x : elementwise(op, {x});
}

Tensor on_strings(std::string_view function, const Tensors& operands, DType result) {
  register_string_functions();
  return Node::make(Extern{std::string(function)}, operands, {{result, shape_of(operands[0])}})[0];
}

/// Dividing first and rounding afterwards would make 1 // 0.1 ten.
Tensor floor_divide_floats(const Tensor& x, const Tensor& y) {
  const Tensor rest = fmod(x, y);
  const Tensor is_rounded_up = (rest != 0) & ((rest < 0) ^ (y < 0));
  const Tensor whole = round((x - rest) / y) - cast(is_rounded_up, x.dtype());
  return floor(where(isfinite(whole), copysign(whole, x / y), x / y));
}

void check_number(const Tensor& x, std::string_view name) {
  if (x.dtype() == DType::String || is_narrow_float(x.dtype())) refuse_type(name, x.dtype());
}

/// `x` as floats to classify. Float32 serves for a narrow float too.
Tensor inspected(const Tensor& x, std::string_view name) {
  return is_narrow_float(x.dtype()) ? cast(x, DType::Float32) : as_real_float(x, name);
}

}  // namespace

Tensor ops::elementwise(MapOp op, const Tensors& operands, std::string_view name) {
  const std::string blamed = name.empty() ? to_string(op) : std::string(name);
  const DType dtype = operands.back().dtype();
  const int first_value = op == MapOp::Select ? 1 : 0;
  if (operands[first_value].dtype() != dtype) {
    fail<ArgumentError>("{}: the element types differ: {} and {}", blamed,
                        type_of(operands[first_value]), type_of(operands.back()));
  }
  if (op == MapOp::Select && operands[0].dtype() != DType::Bool) {
    fail<ArgumentError>("where: the condition must be bool, not {}", type_of(operands[0]));
  }
  if (dtype == DType::String && is_comparison(op)) {
    const Tensor order =
        on_strings(compare_strings, broadcast_together(operands, blamed), DType::Int8);
    return elementwise(op, {order, to_tensor(0, DType::Int8)});
  }
  if (!accepts(op, dtype)) refuse_type(blamed, dtype);
  return map(op, broadcast_together(operands, blamed), result_type_of(op, dtype));
}

Tensor ops::cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const auto is_compound = [](DType type) { return type == DType::String || is_complex(type); };
  if ((is_narrow_float(x.dtype()) && is_compound(dtype)) ||
      (is_narrow_float(dtype) && is_compound(x.dtype()))) {
    return cast(cast(x, DType::Float64), dtype);
  }
  if (x.dtype() == DType::String || dtype == DType::String) {
    return on_strings(cast_strings, {x}, dtype);
  }
  if (is_complex(dtype)) {
    const DType part = real_type(dtype);
    return complex(cast(real(x), part), cast(imag(x), part));
  }
  if (is_complex(x.dtype())) return dtype == DType::Bool ? x != 0 : cast(real(x), dtype);
  return map(MapOp::Cast, {x}, dtype);
}

Tensor ops::widen(const Tensor& x) { return cast(x, arithmetic_type(x.dtype())); }

Tensor ops::widened(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  return cast(function(widen(x)), x.dtype());
}

Tensor ops::power(const Tensor& base, const Tensor& exponent) {
  if (!accepts(MapOp::Power, base.dtype())) refuse_type("pow", base.dtype());
  const std::optional<Scalar> known = repeated_constant(exponent);
  if (known && contains(std::array{2.0, 3.0}, known->real())) {
    return widened(broadcast_together({base, exponent}, "pow")[0],
                   [&](const Tensor& x) { return known->real() == 2 ? x * x : x * x * x; });
  }
  DType common = base.dtype() == exponent.dtype() ? base.dtype() : DType::Float64;
  if (common == DType::Float64 && is_integer(base.dtype()) && is_integer(exponent.dtype())) {
    common = is_signed_integer(exponent.dtype()) ? DType::Int64 : DType::UInt64;
  }
  return cast(elementwise(MapOp::Power, {cast(base, common), cast(exponent, common)}, "pow"),
              base.dtype());
}

Tensor add(const Operand& x, const Operand& y) {
  return promoted_or_logical(MapOp::Add, MapOp::Or, x, y);
}

Tensor subtract(const Operand& x, const Operand& y) {
  return promoted(MapOp::Subtract, x, y, "subtract");
}

Tensor multiply(const Operand& x, const Operand& y) {
  return promoted_or_logical(MapOp::Multiply, MapOp::And, x, y);
}

Tensor divide(const Operand& x, const Operand& y) {
  return elementwise(MapOp::Divide, promote_inexact({x, y}, "divide"));
}

Tensor floor_divide(const Operand& x, const Operand& y) {
  const Tensors both = broadcast_together(promote({x, y}, "floor_divide"), "floor_divide");
  if (!is_float(both[0].dtype())) return elementwise(MapOp::FloorDivide, both);
  return widened(both[0], [&](const Tensor& wide) {
    return floor_divide_floats(wide, cast(both[1], wide.dtype()));
  });
}

Tensor trunc_divide(const Operand& x, const Operand& y) {
  const Tensors both = promote({x, y}, "trunc_divide");
  if (is_complex(both[0].dtype())) refuse_type("trunc_divide", both[0].dtype());
  return widened(both[0], [&](const Tensor& wide) {
    return trunc(elementwise(MapOp::Divide, {wide, cast(both[1], wide.dtype())}, "trunc_divide"));
  });
}

Tensor remainder(const Operand& x, const Operand& y) {
  return promoted(MapOp::Modulo, x, y, "remainder");
}

Tensor fmod(const Operand& x, const Operand& y) { return promoted(MapOp::Remainder, x, y, "fmod"); }

Tensor pow(const Operand& base, const Operand& exponent) {
  const Tensors both = promote({base, exponent}, "pow");
  // A complex square is a product too, if the exponent is not made complex first.
  const auto* whole = std::get_if<int64_t>(&exponent.contents());
  if (whole != nullptr && (*whole == 2 || *whole == 3)) return power(both[0], to_tensor(*whole));
  return power(both[0], both[1]);
}

Tensor scale(const Tensor& x, const Operand& factor, const Operand& bias, bool bias_after_scale) {
  return widened(cast(x, result_type({x, factor, bias})), [&](const Tensor& wide) {
    return bias_after_scale ? wide * factor + bias : (wide + bias) * factor;
  });
}

Tensor positive(const Tensor& x) {
  if (!accepts(MapOp::Negate, x.dtype())) refuse_type("positive", x.dtype());
  return x;
}

Tensor negative(const Tensor& x) { return elementwise(MapOp::Negate, {x}, "negative"); }

Tensor abs(const Tensor& x) {
  if (x.dtype() == DType::Bool) return x;
  return is_complex(x.dtype()) ? hypot(real(x), imag(x)) : elementwise(MapOp::Abs, {x});
}

Tensor sign(const Tensor& x) {
  if (!is_complex(x.dtype())) return elementwise(MapOp::Sign, {x});
  const Tensor length = where(x == 0, infinity, abs(x));
  return complex(real(x) / length, imag(x) / length);
}

Tensor square(const Tensor& x) { return x * x; }
Tensor reciprocal(const Tensor& x) { return 1 / x; }

Tensor floor(const Tensor& x) { return rounded(MapOp::Floor, x); }
Tensor ceil(const Tensor& x) { return rounded(MapOp::Ceil, x); }
Tensor trunc(const Tensor& x) { return rounded(MapOp::Trunc, x); }

Tensor round(const Tensor& x) {
  return is_complex(x.dtype()) ? complex(round(real(x)), round(imag(x))) : rounded(MapOp::Round, x);
}

Tensor maximum(const Operand& x, const Operand& y) {
  return promoted(MapOp::Maximum, x, y, "maximum");
}

Tensor minimum(const Operand& x, const Operand& y) {
  return promoted(MapOp::Minimum, x, y, "minimum");
}

Tensor clip(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  const auto limited = [](const Tensor& value, const Operand& limit, MapOp op) {
    const Tensors both = broadcast_together(promote({value, limit}, "clip"), "clip");
    if (!is_float(both[0].dtype())) return elementwise(op, both, "clip");
    // An element that equals the limit keeps its whole gradient, where `maximum` would halve it.
    const Tensor is_beyond = op == MapOp::Maximum ? both[0] < both[1] : both[0] > both[1];
    return where(is_beyond | isnan(both[1]), both[1], both[0]);
  };
  const Tensor raised = min ? limited(x, *min, MapOp::Maximum) : x;
  return max ? limited(raised, *max, MapOp::Minimum) : raised;
}

Tensor where(const Tensor& condition, const Operand& chosen, const Operand& otherwise) {
  return elementwise(MapOp::Select, joined({condition}, promote({chosen, otherwise}, "where")),
                     "where");
}

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  check_number(x, "nan_to_num");
  if (is_complex(x.dtype())) {
    return complex(nan_to_num(real(x), nan, posinf, neginf),
                   nan_to_num(imag(x), nan, posinf, neginf));
  }
  if (!is_float(x.dtype())) return x;
  const double largest = Scalar::highest(x.dtype()).real();
  const Tensor bounded = where(x == infinity, posinf.value_or(largest),
                               where(x == -infinity, neginf.value_or(-largest), x));
  return where(isnan(x), nan, bounded);
}

Tensor equal(const Operand& x, const Operand& y) { return promoted(MapOp::Equal, x, y, "equal"); }
Tensor less(const Operand& x, const Operand& y) { return promoted(MapOp::Less, x, y, "less"); }

Tensor not_equal(const Operand& x, const Operand& y) {
  return !promoted(MapOp::Equal, x, y, "not_equal");
}

Tensor less_equal(const Operand& x, const Operand& y) {
  return promoted(MapOp::LessEqual, x, y, "less_equal");
}

Tensor greater(const Operand& x, const Operand& y) {
  return promoted(MapOp::Less, y, x, "greater");
}

Tensor greater_equal(const Operand& x, const Operand& y) {
  return promoted(MapOp::LessEqual, y, x, "greater_equal");
}

Tensor isnan(const Tensor& x) {
  if (x.dtype() == DType::String) refuse_type("isnan", x.dtype());
  return not_equal(x, x);
}

Tensor isinf(const Tensor& x) {
  if (is_complex(x.dtype())) return isinf(real(x)) | isinf(imag(x));
  return abs(inspected(x, "isinf")) == infinity;
}

Tensor isfinite(const Tensor& x) {
  if (is_complex(x.dtype())) return isfinite(real(x)) & isfinite(imag(x));
  return abs(inspected(x, "isfinite")) < infinity;
}

Tensor signbit(const Tensor& x) { return copysign(1, inspected(x, "signbit")) < 0; }

Tensor logical_not(const Tensor& x) { return elementwise(MapOp::Not, {cast(x, DType::Bool)}); }

Tensor logical_and(const Operand& x, const Operand& y) {
  return logical(MapOp::And, x, y, "logical_and");
}

Tensor logical_or(const Operand& x, const Operand& y) {
  return logical(MapOp::Or, x, y, "logical_or");
}

Tensor logical_xor(const Operand& x, const Operand& y) {
  return logical(MapOp::Xor, x, y, "logical_xor");
}

Tensor bitwise_invert(const Tensor& x) { return elementwise(MapOp::Not, {x}, "bitwise_invert"); }

Tensor bitwise_and(const Operand& x, const Operand& y) {
  return promoted(MapOp::And, x, y, "bitwise_and");
}

Tensor bitwise_or(const Operand& x, const Operand& y) {
  return promoted(MapOp::Or, x, y, "bitwise_or");
}

Tensor bitwise_xor(const Operand& x, const Operand& y) {
  return promoted(MapOp::Xor, x, y, "bitwise_xor");
}

Tensor bitwise_left_shift(const Operand& x, const Operand& count) {
  return promoted(MapOp::ShiftLeft, x, count, "bitwise_left_shift");
}

Tensor bitwise_right_shift(const Operand& x, const Operand& count) {
  return promoted(MapOp::ShiftRight, x, count, "bitwise_right_shift");
}

Tensor complex(const Operand& real, const Operand& imag) {
  const Tensors parts = map_each(promote_inexact({real, imag}, "complex"), widen);
  return elementwise(MapOp::Complex, parts);
}

Tensor real(const Tensor& x) {
  check_number(x, "real");
  return is_complex(x.dtype()) ? elementwise(MapOp::Real, {x}) : x;
}

Tensor imag(const Tensor& x) {
  check_number(x, "imag");
  if (is_complex(x.dtype())) return elementwise(MapOp::Imag, {x});
  return reindex(to_tensor(0, x.dtype()), shape_of(x), {});
}

Tensor conj(const Tensor& x) {
  check_number(x, "conj");
  return is_complex(x.dtype()) ? complex(real(x), -imag(x)) : x;
}

}  // namespace plait
