#include "ops/quantization/quantization.h"

#include "base/narrow_types.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/quantization/bit_fields.h"
#include "ops/quantization/dequantize.h"

namespace plait {
namespace ops {
namespace {

void check_codes(DType dtype, const std::optional<Tensor>& zero_point) {
  if ((!is_integer(dtype) || bit_width(dtype) > 32) && !is_narrow_float(dtype)) {
    fail<ArgumentError>("{} does not hold quantised values", dtype_name(dtype));
  }
  if (zero_point && zero_point->dtype() != dtype) {
    fail<ArgumentError>("the zero point must be {}, as the codes are, not {}", dtype_name(dtype),
                        type_of(*zero_point));
  }
}

bool is_one_element(const Tensor& parameter) { return element_count(shape_of(parameter)) == 1; }

/// A view of a parameter that broadcasts to `x`, by the rules of `quantize` and `dequantize`.
Tensor spread_parameter(const Tensor& parameter, const Tensor& x, int64_t axis,
                        int64_t block_size) {
  if (block_size < 0) fail<ArgumentError>("the block size {} is negative", block_size);
  if (block_size == 0 || is_one_element(parameter)) return per_axis(parameter, x, axis);
  return per_block(parameter, shape_of(x), normalize_axis(axis, rank_of(x), "quantisation"),
                   block_size);
}

/// A parameter for the rows of a matrix if `axis` is -2, and for its columns if it is -1.
Tensor per_line(const Tensor& parameter, const Tensor& matrix, int axis) {
  if (rank_of(matrix) < 2) return per_tensor(parameter);
  if (rank_of(parameter) < 2) return per_axis(parameter, matrix, axis);
  if (assume_equal(shape_of(parameter).rbegin()[axis == -1 ? 1 : 0], 1)) return parameter;
  fail<ArgumentError>("the scale or zero point {} varies within a {} of {}", type_of(parameter),
                      axis == -1 ? "column" : "row", type_of(matrix));
}

/// The numbers in the type `wide`. Each parameter is converted before it is `spread`, so that the
/// composite's operand is a view, whose indices show which elements share it.
Tensor dequantize_as(DType wide, const Quantized& x,
                     const std::function<Tensor(const Tensor&)>& spread) {
  const DType dtype = x.codes.dtype();
  check_codes(dtype, x.zero_point);
  const auto operand = [&](const Tensor& parameter, std::string_view what) {
    return broadcast_operand(spread(cast(parameter, wide)), shape_of(x.codes), what);
  };
  // Kernels cannot hold the narrow types, and lowering those would open the composite.
  return dequantize_parts({&QuantizationFormat::of(dtype),
                           cast(x.codes, is_narrow_float(dtype) ? wide : unpacked_type(dtype)),
                           operand(x.scale, "the scale"),
                           x.zero_point ? operand(*x.zero_point, "the zero point") : Tensor()});
}

/// A plain number takes the type `dtype`.
Tensor scale_tensor(const Operand& scale, DType dtype, std::string_view name) {
  const Tensor given = to_tensor(scale);
  const bool is_number = !std::holds_alternative<Tensor>(scale.contents());
  if (is_float(given.dtype()) || (is_number && is_integer(given.dtype()))) {
    return is_number ? to_tensor(scale, dtype) : given;
  }
  fail<ArgumentError>("{}: a scale cannot be {}", name, dtype_name(given.dtype()));
}

/// A plain integer takes the type `dtype`.
std::optional<Tensor> zero_point_tensor(const std::optional<Operand>& zero_point, DType dtype) {
  if (!zero_point) return std::nullopt;
  const Tensor given = to_tensor(*zero_point);
  const bool is_number = !std::holds_alternative<Tensor>(zero_point->contents());
  return is_number && is_integer(given.dtype()) ? to_tensor(*zero_point, dtype) : given;
}

}  // namespace

Tensor Quantized::values() const { return dequantize_as(DType::Float32, *this, std::identity()); }

Tensor per_tensor(const Tensor& parameter) {
  if (assume_equal(element_count(shape_of(parameter)), 1)) return reshape(parameter, {});
  fail<ArgumentError>("expected one scale or zero point, got {}", type_of(parameter));
}

std::optional<Tensor> per_tensor(const std::optional<Tensor>& parameter) {
  return parameter ? std::optional(per_tensor(*parameter)) : std::nullopt;
}

Tensor per_axis(const Tensor& parameter, const Tensor& x, int64_t axis) {
  const int rank = rank_of(x);
  if (!is_one_element(parameter) && rank_of(parameter) == 1 && axis >= -rank && axis < rank) {
    const int along = normalize_axis(axis, rank, "quantisation");
    const Expr& length = shape_of(parameter)[0];
    if (assume_equal(length, shape_of(x)[along])) {
      return reshape(parameter, joined({length}, Shape(rank - 1 - along, 1)));
    }
  }
  if (assume_equal(element_count(shape_of(parameter)), 1)) return reshape(parameter, {});
  fail<ArgumentError>(
      "{} does not fit axis {} of {}: without a block size, expected one scale or zero point, or a "
      "vector with one for each position",
      type_of(parameter), axis, type_of(x));
}

Tensor per_block(const Tensor& parameter, const Shape& shape, int axis, int64_t block_size) {
  Shape blocks = shape;
  blocks[axis] = ceil_divide(shape[axis], block_size);
  if (!std::ranges::equal(shape_of(parameter), blocks, assume_equal)) {
    fail<ArgumentError>("blocks of {} along axis {} of [{}] take parameters of shape [{}], not {}",
                        block_size, axis, join(shape), join(blocks), type_of(parameter));
  }
  Indices at = identity_indices(shape);
  at[axis] = floor_divide(at[axis], block_size);
  return reindex(parameter, shape, at);
}

Tensor centered_codes(const Tensor& codes, const std::optional<Tensor>& zero_point, DType wide) {
  check_codes(codes.dtype(), zero_point);
  if (!zero_point) return cast(codes, wide);
  return cast(codes, wide) -
         broadcast_operand(cast(*zero_point, wide), shape_of(codes), "the zero point");
}

Tensor round_to_codes(const Tensor& quotients, const std::optional<Tensor>& zero_point, DType dtype,
                      bool saturates) {
  check_codes(dtype, zero_point);
  Tensor codes = widen(quotients);
  if (is_integer(dtype)) codes = round(codes);
  if (zero_point) codes = codes + cast(*zero_point, codes.dtype());
  // A cast from floats to integers saturates.
  return is_integer(dtype) ? cast(codes, dtype) : to_narrow_float(codes, dtype, saturates);
}

Tensor quantize_in_own_type(const Tensor& x, const Tensor& scale,
                            const std::optional<Tensor>& zero_point, DType dtype, int64_t axis,
                            int64_t block_size, bool saturates) {
  const auto spread = [&](const Tensor& given) {
    return spread_parameter(given, x, axis, block_size);
  };
  const Tensor quotients = x / spread(scale);
  return round_to_codes(quotients, zero_point ? std::optional(spread(*zero_point)) : std::nullopt,
                        dtype, saturates);
}

Quantized quantize_by_range(const Tensor& x) {
  if (x.dtype() != DType::Float32) refuse_type("dynamic quantisation", x.dtype());
  const Sizes axes = listed_axes({}, rank_of(x));
  const Tensor low = minimum(reshape(min_over(x, axes), {}), 0);
  const Tensor high = maximum(reshape(max_over(x, axes), {}), 0);
  const Tensor scale = where(high == low, 1, (high - low) / 255);
  const Tensor zero_point = round_to_codes(-low / scale, std::nullopt, DType::UInt8);
  return {round_to_codes(x / scale, zero_point, DType::UInt8), scale, zero_point};
}

Tensor multiply_codes(const Quantized& left, const Quantized& right) {
  const bool is_exact = is_integer(left.codes.dtype()) && is_integer(right.codes.dtype());
  const auto factor = [&](Quantized x, int axis) {
    if (x.zero_point) x.zero_point = per_line(*x.zero_point, x.codes, axis);
    return centered_codes(x.codes, x.zero_point, is_exact ? DType::Int32 : DType::Float32);
  };
  return matmul(factor(left, -2), factor(right, -1));
}

Tensor product_scale(const Quantized& left, const Quantized& right) {
  const bool has_vector = rank_of(left.codes) < 2 || rank_of(right.codes) < 2;
  const auto scale_of = [&](const Quantized& operand, int axis) {
    const Tensor factor = cast(operand.scale, DType::Float32);
    return has_vector ? per_tensor(factor) : per_line(factor, operand.codes, axis);
  };
  return scale_of(left, -2) * scale_of(right, -1);
}

Tensor scale_sums(const Tensor& sums, const Tensor& unit) {
  return cast(sums, DType::Float32) * broadcast_operand(unit, shape_of(sums), "the scales");
}

Tensor requantize_sums(const Tensor& sums, const Tensor& unit, const Tensor& scale,
                       const Tensor& zero_point) {
  return round_to_codes(scale_sums(sums, unit / cast(per_tensor(scale), DType::Float32)),
                        per_tensor(zero_point), zero_point.dtype());
}

}  // namespace ops

Tensor quantize(const Tensor& x, const Operand& scale, const std::optional<Operand>& zero_point,
                std::optional<DType> dtype, int64_t axis, int64_t block_size) {
  using namespace ops;
  check_floats(x, "quantize");
  const Tensor wide = widen(x);
  const Tensors both =
      promote({wide, widen(scale_tensor(scale, wide.dtype(), "quantize"))}, "quantize");
  const auto* typed = zero_point ? std::get_if<Tensor>(&zero_point->contents()) : nullptr;
  const DType code_type = dtype.value_or(typed != nullptr ? typed->dtype() : DType::Int8);
  return quantize_in_own_type(both[0], both[1], zero_point_tensor(zero_point, code_type), code_type,
                              axis, block_size);
}

Tensor dequantize(const Tensor& codes, const Operand& scale,
                  const std::optional<Operand>& zero_point, int64_t axis, int64_t block_size) {
  using namespace ops;
  const Quantized x{codes, scale_tensor(scale, DType::Float32, "dequantize"),
                    zero_point_tensor(zero_point, codes.dtype())};
  const auto spread = [&](const Tensor& parameter) {
    return spread_parameter(parameter, codes, axis, block_size);
  };
  return cast(dequantize_as(arithmetic_type(x.scale.dtype()), x, spread), x.scale.dtype());
}

}  // namespace plait
