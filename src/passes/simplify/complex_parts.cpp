#include "passes/simplify/complex_parts.h"

#include <complex>
#include <numbers>

#include "ops/core/core.h"
#include "runtime/builtins/externs.h"

// Arithmetic is spelled out, so that it runs in SIMD vectors. The other functions call the C++
// library for each element, which knows their branch cuts and their values at infinity.

namespace plait {
namespace {

using Number = std::complex<double>;

Number exp_minus_one(Number z) {
  if (!(std::abs(z) < 1)) return std::exp(z) - 1.0;
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Number log_of_one_plus(Number z) {
  if (!(std::abs(z) < 0.5)) return std::log(z + 1.0);
  return {std::log1p(z.real() * (2 + z.real()) + z.imag() * z.imag()) / 2, std::arg(z + 1.0)};
}

Number logistic(Number z) {
  return z.real() < 0 ? std::exp(z) / (1.0 + std::exp(z)) : 1.0 / (1.0 + std::exp(-z));
}

/// A small whole exponent multiplies, so that the square of i is exactly -1.
Number power(Number base, Number exponent) {
  const double whole = std::trunc(exponent.real());
  if (exponent != whole || std::abs(whole) > 64) return std::pow(base, exponent);
  Number product = 1;
  for (int factors = 0; factors < std::abs(whole); ++factors) product *= base;
  return whole < 0 ? 1.0 / product : product;
}

Number evaluate(MapOp op, std::span<const double> parts) {
  const Number z(parts[0], parts[1]);
  switch (op) {
    case MapOp::Sqrt: return std::sqrt(z);
    case MapOp::Exp: return std::exp(z);
    case MapOp::Expm1: return exp_minus_one(z);
    case MapOp::Log: return std::log(z);
    case MapOp::Log1p: return log_of_one_plus(z);
    case MapOp::Log2: return std::log(z) / std::numbers::ln2;
    case MapOp::Log10: return std::log10(z);
    case MapOp::Sigmoid: return logistic(z);
    case MapOp::Sin: return std::sin(z);
    case MapOp::Cos: return std::cos(z);
    case MapOp::Tan: return std::tan(z);
    case MapOp::Asin: return std::asin(z);
    case MapOp::Acos: return std::acos(z);
    case MapOp::Atan: return std::atan(z);
    case MapOp::Sinh: return std::sinh(z);
    case MapOp::Cosh: return std::cosh(z);
    case MapOp::Tanh: return std::tanh(z);
    case MapOp::Asinh: return std::asinh(z);
    case MapOp::Acosh: return std::acosh(z);
    case MapOp::Atanh: return std::atanh(z);
    case MapOp::Power: return power(z, {parts[2], parts[3]});
    default: fail<Error>("internal error: there is no complex {}", op);
  }
}

ComplexParts call_library(MapOp op, const std::vector<ComplexParts>& operands) {
  Tensors arguments;
  for (const auto& [real, imaginary] : operands) {
    arguments.insert(arguments.end(), {real, imaginary});
  }
  const auto part = [&](bool is_real) {
    const std::string name = text("plait.{}.{}", op, is_real ? "real" : "imag");
    const auto body = [op, is_real](std::span<const double> parts) {
      const Number result = evaluate(op, parts);
      return is_real ? result.real() : result.imag();
    };
    if (find_scalar_entry(scalar_symbol(name)) == nullptr) register_scalar_body(name, body, true);
    return map(Map{MapOp::Call, name}, arguments, arguments[0].dtype());
  };
  return {part(true), part(false)};
}

/// Scales by the divisor's larger part, since the square of its length might overflow.
ComplexParts quotient(const ComplexParts& x, const ComplexParts& y) {
  const Tensor is_upright = abs(y.real) < abs(y.imaginary);
  // Turning both operands by a right angle puts the larger part first.
  const auto turned = [&](const ComplexParts& z) {
    return ComplexParts{where(is_upright, z.imaginary, z.real),
                        where(is_upright, -z.real, z.imaginary)};
  };
  const auto [a, b] = turned(x);
  const auto [larger, smaller] = turned(y);
  const Tensor ratio = where(larger == 0, 0, smaller / larger);
  const Tensor length = larger + smaller * ratio;
  return {(a + b * ratio) / length, (b - a * ratio) / length};
}

}  // namespace

ComplexParts map_parts(MapOp op, const std::vector<ComplexParts>& operands) {
  const ComplexParts& x = operands.front();
  const ComplexParts& y = operands.back();
  switch (op) {
    case MapOp::Negate: return {-x.real, -x.imaginary};
    case MapOp::Add: return {x.real + y.real, x.imaginary + y.imaginary};
    case MapOp::Subtract: return {x.real - y.real, x.imaginary - y.imaginary};
    case MapOp::Multiply:
      return {x.real * y.real - x.imaginary * y.imaginary,
              x.real * y.imaginary + x.imaginary * y.real};
    case MapOp::Divide: return quotient(x, y);
    default: return call_library(op, operands);
  }
}

}  // namespace plait
