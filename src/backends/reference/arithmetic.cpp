#include <algorithm>
#include <cmath>

#include "backends/reference/backend.h"

namespace plait::reference {
namespace {

double modulo(double x, double y) {
  const double rest = std::fmod(x, y);
  if (rest == 0) return std::copysign(0, y);
  return (rest < 0) == (y < 0) ? rest : rest + y;
}

/// The floats of one sign are in the order of their bits.
Scalar next_after(Scalar x, Scalar y) {
  if (std::isnan(x.real())) return x;
  if (std::isnan(y.real()) || x.real() == y.real()) return y;
  if (x.real() == 0) x = Scalar::from_real(std::copysign(0, y.real()), x.dtype());
  const int64_t bits = x.integer() + ((x.real() < y.real()) != std::signbit(x.real()) ? 1 : -1);
  return Scalar::load(x.dtype(), reinterpret_cast<const std::byte*>(&bits), 0);
}

/// Doubles have more than twice the digits of the narrower floats, so rounding the result again
/// gives the correctly rounded sum, product, quotient or root.
double apply_real(MapOp op, double x, double y) {
  switch (op) {
    case MapOp::Negate: return -x;
    case MapOp::Abs: return std::abs(x);
    case MapOp::Sign: return x == 0 || std::isnan(x) ? x + 0.0 : std::copysign(1, x);
    case MapOp::Relu: return x <= 0 ? 0 : x;
    case MapOp::Trunc: return std::trunc(x);
    case MapOp::Floor: return std::floor(x);
    case MapOp::Ceil: return std::ceil(x);
    case MapOp::Round: return std::nearbyint(x);
    case MapOp::Sqrt: return std::sqrt(x);
    case MapOp::Exp: return std::exp(x);
    case MapOp::Log: return std::log(x);
    case MapOp::Log1p: return std::log1p(x);
    case MapOp::Tanh: return std::tanh(x);
    case MapOp::Erf: return std::erf(x);
    case MapOp::Sin: return std::sin(x);
    case MapOp::Cos: return std::cos(x);
    case MapOp::Tan: return std::tan(x);
    case MapOp::Asin: return std::asin(x);
    case MapOp::Acos: return std::acos(x);
    case MapOp::Atan: return std::atan(x);
    case MapOp::Sinh: return std::sinh(x);
    case MapOp::Cosh: return std::cosh(x);
    case MapOp::Asinh: return std::asinh(x);
    case MapOp::Acosh: return std::acosh(x);
    case MapOp::Atanh: return std::atanh(x);
    // In float64, glibc misses the roots of some whole cubes.
    case MapOp::Cbrt: return static_cast<double>(std::cbrt(static_cast<long double>(x)));
    case MapOp::Expm1: return std::expm1(x);
    case MapOp::Log2: return std::log2(x);
    case MapOp::Log10: return std::log10(x);
    case MapOp::Erfc: return std::erfc(x);
    case MapOp::Sigmoid: return std::exp(std::min(x, 0.0)) / (1 + std::exp(-std::abs(x)));
    case MapOp::Atan2: return std::atan2(x, y);
    case MapOp::Hypot: return std::hypot(x, y);
    case MapOp::CopySign: return std::copysign(x, y);
    case MapOp::Modulo: return modulo(x, y);
    case MapOp::Add: return x + y;
    case MapOp::Subtract: return x - y;
    case MapOp::Multiply: return x * y;
    case MapOp::Divide: return x / y;
    case MapOp::Remainder: return std::fmod(x, y);
    case MapOp::Power: return std::pow(x, y);
    case MapOp::Maximum: return x > y || std::isnan(x) ? x : y;
    case MapOp::Minimum: return x < y || std::isnan(x) ? x : y;
    default: return x;
  }
}

/// Wide holds every integer, and its product with an int64, which has the right low bits.
__extension__ using Wide = __int128;

Wide widen(Scalar value) {
  if (value.dtype() == DType::UInt64) return static_cast<uint64_t>(value.integer());
  return value.integer();
}

uint64_t integer_power(Wide base, Wide exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? integer_power(base, -exponent) : 0;
  if (exponent == 0) return 1;
  const uint64_t root = integer_power(base, exponent / 2);
  return root * root * (exponent % 2 == 1 ? static_cast<uint64_t>(base) : 1);
}

Wide apply_integer(MapOp op, Wide x, Wide y, DType dtype) {
  const bool is_shift_in_range = y >= 0 && y < bit_width(dtype);
  switch (op) {
    case MapOp::Negate: return -x;
    case MapOp::Abs: return x < 0 ? -x : x;
    case MapOp::Sign: return std::clamp<Wide>(x, -1, 1);
    case MapOp::Relu: return x < 0 ? 0 : x;
    case MapOp::Not: return dtype == DType::Bool ? 1 - x : ~x;
    case MapOp::Add: return x + y;
    case MapOp::Subtract: return x - y;
    case MapOp::Multiply: return x * static_cast<int64_t>(y);
    case MapOp::Divide: return y == 0 ? 0 : x / y;
    case MapOp::Remainder: return y == 0 ? 0 : x % y;
    case MapOp::FloorDivide: return y == 0 ? 0 : (x - (x % y + y) % y) / y;
    case MapOp::Modulo: return y == 0 ? 0 : (x % y + y) % y;
    case MapOp::Power: return integer_power(x, y);
    case MapOp::Maximum: return x > y ? x : y;
    case MapOp::Minimum: return x < y ? x : y;
    case MapOp::And: return x & y;
    case MapOp::Or: return x | y;
    case MapOp::Xor: return x ^ y;
    case MapOp::ShiftLeft: return is_shift_in_range ? x << y : 0;
    case MapOp::ShiftRight: return x >> (is_shift_in_range ? y : 64);
    default: return x;
  }
}

template <class Number>
bool compare(MapOp op, Number x, Number y) {
  if (op == MapOp::Equal) return x == y;
  return op == MapOp::Less ? x < y : x <= y;
}

}  // namespace

Scalar apply_map(MapOp op, std::span<const Scalar> operands, DType result) {
  const Scalar x = operands.front();
  const Scalar y = operands.back();
  if (op == MapOp::Cast || op == MapOp::Copy) return x.cast(result);
  if (op == MapOp::Select) return x.integer() != 0 ? operands[1] : y;
  if (op == MapOp::NextAfter) return next_after(x, y);
  const bool is_real = is_float(x.dtype());
  if (is_comparison(op)) {
    const bool holds = is_real ? compare(op, x.real(), y.real()) : compare(op, widen(x), widen(y));
    return Scalar::from_integer(holds ? 1 : 0, result);
  }
  if (is_real) return Scalar::from_real(apply_real(op, x.real(), y.real()), result);
  return Scalar::from_integer(static_cast<int64_t>(apply_integer(op, widen(x), widen(y), result)),
                              result);
}

}  // namespace plait::reference
