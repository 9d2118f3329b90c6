#include <cmath>

#include "base/narrow_types.h"
#include "ops/core/core.h"

namespace plait {

using namespace ops;

namespace {

DType inexact_type(DType dtype) {
  return kind_of(dtype) < TypeKind::Float ? default_dtype() : dtype;
}
DType wider(DType first, DType second) {
  return bit_width(first) >= bit_width(second) ? first : second;
}

std::optional<DType> join_integers(DType first, DType second) {
  if (is_signed_integer(first) == is_signed_integer(second)) return wider(first, second);
  if (is_signed_integer(second)) std::swap(first, second);
  for (const DType candidate :
       {DType::Int4, DType::Int8, DType::Int16, DType::Int32, DType::Int64}) {
    if (bit_width(candidate) > bit_width(second)) return wider(first, candidate);
  }
  return std::nullopt;
}

std::optional<DType> join_types(DType first, DType second) {
  if (first == second) return first;
  if (kind_of(first) < kind_of(second)) std::swap(first, second);
  if (kind_of(first) >= TypeKind::NarrowFloat) return std::nullopt;
  if (is_complex(first) && kind_of(second) >= TypeKind::Float) {
    return complex_type(wider(real_type(first), real_type(second)));
  }
  if (kind_of(first) != kind_of(second)) return first;
  if (is_integer(first)) return join_integers(first, second);
  return is_half(first) && is_half(second) ? DType::Float32 : wider(first, second);
}

/// The type that an operand has on its own.
DType own_type(const Operand& operand) {
  return std::visit(
      Overloaded{[](const Tensor& tensor) { return tensor.dtype(); },
                 [](bool) { return DType::Bool; }, [](int64_t) { return DType::Int64; },
                 [](uint64_t) { return DType::Int64; }, [](double) { return default_dtype(); },
                 [](std::complex<double>) { return complex_type(default_dtype()); },
                 [](const Size&) { return DType::Int64; },
                 [](const Operand::Deferred&) { return default_dtype(); }},
      operand.contents());
}

bool holds_size(DType dtype, const Expr& size) {
  if (!is_integer(dtype) || dtype == DType::Int64) return true;
  return assume_at_least(size, Scalar::lowest(dtype).integer()) &&
         (dtype == DType::UInt64 || assume_at_least(Scalar::highest(dtype).integer(), size));
}

[[noreturn]] void refuse_mixture(const std::vector<DType>& types, std::string_view name) {
  const bool is_quantised = std::ranges::any_of(types, is_narrow_float);
  fail<ArgumentError>("{}: {} {}; convert one with astype", name,
                      is_quantised ? "there is no promotion between" : "no element type holds both",
                      join(map_each(types, dtype_name), " and "));
}

DType joined_type(DType first, DType second, std::string_view name) {
  const std::optional<DType> joint = join_types(first, second);
  if (!joint) refuse_mixture({first, second}, name);
  return *joint;
}

DType common_type(const std::vector<Operand>& operands, std::string_view name) {
  if (operands.empty()) fail<ArgumentError>("{}: there must be at least one operand", name);
  std::optional<DType> tensors;
  std::optional<DType> numbers;
  for (const Operand& operand : operands) {
    std::optional<DType>& side =
        std::holds_alternative<Tensor>(operand.contents()) ? tensors : numbers;
    side = side ? joined_type(*side, own_type(operand), name) : own_type(operand);
  }
  if (!tensors || !numbers) return tensors.value_or(numbers.value_or(DType::Bool));
  const bool do_numbers_fit = kind_of(*numbers) <= kind_of(*tensors) && *tensors != DType::String;
  // A complex number takes the precision of the floats beside it.
  if (is_complex(*numbers) && is_float(*tensors)) numbers = DType::Complex64;
  return do_numbers_fit ? *tensors : joined_type(*tensors, *numbers, name);
}

Tensor number_as(const Scalar& number, DType dtype, std::string_view name) {
  if (dtype == DType::String) return cast(constant(number), dtype);
  const Scalar converted = number.cast(dtype);
  const bool keeps_value = converted.real() == number.real() ||
                           (std::isnan(converted.real()) && std::isnan(number.real()));
  const bool is_whole = is_integer(number.dtype()) && is_integer(dtype);
  if ((is_whole && converted.integer() != number.integer()) ||
      ((is_whole || is_narrow_float(dtype)) && !keeps_value)) {
    fail<ArgumentError>("{}: {} does not fit {}", name, number, dtype_name(dtype));
  }
  if (is_complex(number.dtype()) && !is_complex(dtype) && dtype != DType::Bool) {
    fail<ArgumentError>("{}: a complex number does not fit {}", name, dtype_name(dtype));
  }
  return constant(converted);
}

Tensor converted(const Operand& operand, DType dtype, std::string_view name) {
  const auto number = [&](const Scalar& value) { return number_as(value, dtype, name); };
  return std::visit(
      Overloaded{
          [&](const Tensor& tensor) { return cast(tensor, dtype); },
          [&](bool truth) { return number(Scalar::from_integer(truth ? 1 : 0, DType::Bool)); },
          [&](int64_t value) { return number(Scalar::from_integer(value, DType::Int64)); },
          [&](uint64_t value) {
            return number(Scalar::from_integer(static_cast<int64_t>(value), DType::UInt64));
          },
          [&](double value) { return number(Scalar::from_real(value, DType::Float64)); },
          [&](std::complex<double> value) {
            return number(Scalar::from_parts(value.real(), value.imag(), DType::Complex128));
          },
          [&](const Size& size) {
            // One that does not fit is refused as the plain number would be.
            if (!size.is_symbolic() || !holds_size(dtype, size.formula())) {
              return number(Scalar::from_integer(size.value(), DType::Int64));
            }
            return cast(literal(DType::Int64, {}, {size.formula()}), dtype);
          },
          [&](const Operand::Deferred& deferred) {
            if (is_narrow_float(dtype)) refuse_mixture({deferred.value.dtype(), dtype}, name);
            return cast(deferred.value, dtype);
          }},
      operand.contents());
}

Tensors all_converted(const std::vector<Operand>& operands, DType dtype, std::string_view name) {
  return map_each(operands,
                  [&](const Operand& operand) { return converted(operand, dtype, name); });
}

}  // namespace

Tensor ops::to_tensor(const Operand& operand, std::optional<DType> dtype) {
  return converted(operand, dtype.value_or(own_type(operand)), "a plain number");
}

Tensors ops::promote(const std::vector<Operand>& operands, std::string_view name) {
  return all_converted(operands, common_type(operands, name), name);
}

Tensors ops::promote_inexact(const std::vector<Operand>& operands, std::string_view name) {
  return all_converted(operands, inexact_type(common_type(operands, name)), name);
}

Tensor ops::inexact(const Tensor& x) { return cast(x, inexact_type(x.dtype())); }

Tensor ops::as_real_float(const Tensor& x, std::string_view name) {
  if (kind_of(x.dtype()) > TypeKind::Float) refuse_type(name, x.dtype());
  return inexact(x);
}

Tensor astype(const Tensor& x, DType dtype) {
  if (is_complex(x.dtype()) && (is_float(dtype) || is_narrow_float(dtype) || is_integer(dtype))) {
    fail<ArgumentError>("astype: {} to {} would drop the imaginary part; take real(x) first",
                        dtype_name(x.dtype()), dtype_name(dtype));
  }
  return cast(x, dtype);
}

DType result_type(DType first, DType second) { return joined_type(first, second, "result_type"); }
DType result_type(const std::vector<Operand>& operands) {
  return common_type(operands, "result_type");
}

bool can_cast(DType from, DType to) {
  return join_types(from, to) == to && kind_of(real_type(from)) == kind_of(real_type(to));
}

bool isdtype(DType dtype, std::string_view kind) {
  if (kind == "bool") return dtype == DType::Bool;
  if (kind == "signed integer") return is_signed_integer(dtype);
  if (kind == "unsigned integer") return is_integer(dtype) && !is_signed_integer(dtype);
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_float(dtype) || is_narrow_float(dtype);
  if (kind == "complex floating") return is_complex(dtype);
  if (kind == "numeric") return dtype != DType::Bool && dtype != DType::String;
  fail<ArgumentError>("isdtype: {} is not a kind of element type", quote(kind));
}

FloatInfo finfo(DType dtype) {
  const DType part = real_type(dtype);
  if (!is_float(part)) refuse_type("finfo", dtype);
  const double max = Scalar::highest(part).real();
  const int exponent = std::ilogb(max);
  // The largest number is (2 - eps) * 2^exponent.
  const double eps = 2 - std::ldexp(max, -exponent);
  return {bit_width(part), eps, max, -max, std::ldexp(1.0, 1 - exponent), part};
}

IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) refuse_type("iinfo", dtype);
  return {bit_width(dtype), static_cast<uint64_t>(Scalar::highest(dtype).integer()),
          Scalar::lowest(dtype).integer(), dtype};
}

}  // namespace plait
