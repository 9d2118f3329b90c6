#include "operators.h"

namespace cann {
namespace {

constexpr unsigned truths = 1;
constexpr unsigned integers = 2;
constexpr unsigned reals = 4;
constexpr unsigned numbers = integers | reals;
constexpr unsigned anything = truths | numbers;

using Formula = std::function<Number(int type, Number x, Number y)>;

/// The operands have one type of the given kinds, which unless it `compares` is the result's too.
Work combine(Call& call, const std::vector<T>& operands, T out, unsigned kinds, bool compares,
             const Formula& formula) {
  const std::vector<Tensor> inputs = call.in(operands);
  const Tensor result = call.out(out);
  const int type = inputs[0].type;
  require_alike(inputs.front(), inputs.back());
  require((kinds & (type == boolean ? truths
                    : is_real(type) ? reals
                                    : integers)) != 0,
          "another type");
  require(result.type == (compares ? boolean : type), "another type of result");
  return map_elements(inputs, result,
                      [=](const Numbers& all) { return formula(type, all[0], all[1]); });
}

Number lowest_of(int type) {
  const bool is_signed = type == int8 || type == int16 || type == int32 || type == int64;
  return is_signed ? -std::ldexp(1.0L, 8 * width_of(type) - 1) : 0;
}

Number quotient(int type, Number x, Number y, bool floors) {
  if (y == 0 || (y == -1 && x == lowest_of(type))) violate("an integer division has no result");
  const Number rest = std::fmod(x, y);
  return (x - rest) / y - (floors && rest != 0 && (rest < 0) != (y < 0) ? 1 : 0);
}

Number convert(Number x, int from, int to) {
  if (!is_real(from) || is_real(to)) return x;
  const Number whole = std::trunc(x);
  const bool fits =
      whole >= lowest_of(to) && whole < lowest_of(to) + std::ldexp(1.0L, 8 * width_of(to));
  if (!fits) violate("a cast has no result");
  return whole;
}

}  // namespace

#define UNARY(Name, kinds, formula)                                              \
  OPERATOR(Name, T input, T out) {                                               \
    return plan(FIRST_PHASE, [&](Call& call) {                                   \
      return combine(call, {input}, out, kinds, false,                           \
                     [](int, Number x, Number) -> Number { return (formula); }); \
    });                                                                          \
  }

#define BINARY(Name, kinds, compares, formula)                                                \
  OPERATOR(Name, T left, T right, T out) {                                                    \
    return plan(FIRST_PHASE, [&](Call& call) {                                                \
      return combine(                                                                         \
          call, {left, right}, out, kinds, compares,                                          \
          []([[maybe_unused]] int type, Number x, Number y) -> Number { return (formula); }); \
    });                                                                                       \
  }

REAL_FUNCTION(Exp, std::exp(x))
REAL_FUNCTION(Log, std::log(x))
REAL_FUNCTION(Log1p, std::log1p(x))
REAL_FUNCTION(Sqrt, std::sqrt(x))
REAL_FUNCTION(Ceil, std::ceil(x))
REAL_FUNCTION(Floor, std::floor(x))
REAL_FUNCTION(Round, std::nearbyint(x))
REAL_FUNCTION(Sin, std::sin(x))
REAL_FUNCTION(Cos, std::cos(x))
REAL_FUNCTION(Tan, std::tan(x))
REAL_FUNCTION(Asin, std::asin(x))
REAL_FUNCTION(Acos, std::acos(x))
REAL_FUNCTION(Atan, std::atan(x))
REAL_FUNCTION(Sinh, std::sinh(x))
REAL_FUNCTION(Cosh, std::cosh(x))
REAL_FUNCTION(Tanh, std::tanh(x))
REAL_FUNCTION(Asinh, std::asinh(x))
REAL_FUNCTION(Acosh, std::acosh(x))
REAL_FUNCTION(Atanh, std::atanh(x))
REAL_FUNCTION(Erf, std::erf(x))

UNARY(Abs, numbers, std::abs(x))
UNARY(LogicalNot, truths, x == 0)
UNARY(BitwiseNot, integers, ~bits_of(x))

BINARY(Mul, numbers, false, multiply_in(type, x, y))
BINARY(Div, reals, false, static_cast<double>(x) / static_cast<double>(y))
BINARY(FloorDivide, integers, false, quotient(type, x, y, true))
BINARY(PowTensorTensor, reals, false, std::pow(static_cast<double>(x), static_cast<double>(y)))
BINARY(Maximum, numbers, false, x > y || std::isnan(x) ? x : y)
BINARY(Minimum, numbers, false, x < y || std::isnan(x) ? x : y)
BINARY(EqTensor, anything, true, x == y)
BINARY(NeTensor, anything, true, x != y)
BINARY(LtTensor, anything, true, x < y)
BINARY(LeTensor, anything, true, x <= y)
BINARY(GtTensor, anything, true, x > y)
BINARY(GeTensor, anything, true, x >= y)
BINARY(LogicalAnd, truths, true, x != 0 && y != 0)
BINARY(LogicalOr, truths, true, x != 0 || y != 0)
BINARY(LogicalXor, truths, true, x != y)
BINARY(BitwiseAndTensor, integers, false, bits_of(x) & bits_of(y))
BINARY(BitwiseOrTensor, integers, false, bits_of(x) | bits_of(y))
BINARY(BitwiseXorTensor, integers, false, bits_of(x) ^ bits_of(y))

OPERATOR(Neg, T input, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return combine(call, {input}, out, numbers, false, [](int type, Number x, Number) {
      return is_real(type) ? -x : multiply_in(type, x, -1);
    });
  });
}

OPERATOR(Add, T left, T right, S alpha, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return combine(call, {left, right}, out, numbers, false,
                   [scale = Call::value(alpha)](int type, Number x, Number y) {
                     return add_in(type, x, multiply_in(type, scale, y));
                   });
  });
}

OPERATOR(Sub, T left, T right, S alpha, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return combine(call, {left, right}, out, numbers, false,
                   [scale = Call::value(alpha)](int type, Number x, Number y) {
                     return add_in(type, x, multiply_in(type, -scale, y));
                   });
  });
}

OPERATOR(DivMod, T self, T other, int32_t mode, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    require(mode == 1 || mode == 2, "a rounding mode");
    return combine(call, {self, other}, out, integers, false,
                   [=](int type, Number x, Number y) { return quotient(type, x, y, mode == 2); });
  });
}

OPERATOR(Cast, T self, int dtype, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor x = call.in(self);
    const Tensor result = call.out(out);
    require(result.type == dtype, "the output to have the type");
    return map_elements({x}, result, [dtype, from = x.type](const Numbers& all) {
      return convert(all[0], from, dtype);
    });
  });
}

OPERATOR(SWhere, T condition, T self, T other, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const std::vector inputs{call.in(condition), call.in(self), call.in(other)};
    const Tensor result = call.out(out);
    require(inputs[0].type == boolean, "a bool condition");
    require_alike(inputs[1], result);
    require_alike(inputs[2], result);
    return map_elements(inputs, result,
                        [](const Numbers& all) { return all[all[0] != 0 ? 1 : 2]; });
  });
}

OPERATOR(NanToNum, T self, float nan, float posinf, float neginf, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return map_reals(call, {self}, out, [=](const Numbers& all) -> Number {
      if (std::isinf(all[0])) return all[0] > 0 ? posinf : neginf;
      return std::isnan(all[0]) ? nan : all[0];
    });
  });
}

OPERATOR(InplaceCopy, T self, T source) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor to = call.out(self);
    const Tensor from = call.in(source);
    require_alike(to, from);
    return map_elements({from}, to, [](const Numbers& all) { return all[0]; });
  });
}

OPERATOR(InplaceFillScalar, T self, S value) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return map_elements({}, call.out(self), [x = Call::value(value)](const Numbers&) { return x; });
  });
}

}  // namespace cann
