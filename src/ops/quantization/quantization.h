#pragma once

#include "graph/primitives.h"
#include "plait/quantization.h"

// What the operators on linearly quantised tensors are made of. A *parameter* is a scale or a zero
// point.

namespace plait::ops {

struct Quantized {
  /// The numbers in float32, for parameters that broadcast to the codes.
  Tensor values() const;

  Tensor codes;
  Tensor scale;
  std::optional<Tensor> zero_point;
};

/// A parameter that must have one element, in rank 0.
Tensor per_tensor(const Tensor& parameter);
std::optional<Tensor> per_tensor(const std::optional<Tensor>& parameter);
/// A view that broadcasts to `x`, of one value or of one for each position along `axis`.
Tensor per_axis(const Tensor& parameter, const Tensor& x, int64_t axis);
/// A view of `parameter` in the shape `shape`, in which each element serves a block along `axis`.
Tensor per_block(const Tensor& parameter, const Shape& shape, int axis, int64_t block_size);

/// The codes less their zero point, in the type `wide`.
Tensor centered_codes(const Tensor& codes, const std::optional<Tensor>& zero_point, DType wide);

/// Rounds `quotients`, which are numbers divided by their scale, to codes of type `dtype`.
Tensor round_to_codes(const Tensor& quotients, const std::optional<Tensor>& zero_point, DType dtype,
                      bool saturates = true);
/// As `quantize`, but divides in the type that `x` and the scale share, even if that is a half.
Tensor quantize_in_own_type(const Tensor& x, const Tensor& scale,
                            const std::optional<Tensor>& zero_point, DType dtype, int64_t axis,
                            int64_t block_size, bool saturates = true);
/// uint8 codes whose range just covers `x` and 0.
Quantized quantize_by_range(const Tensor& x);

/// The product of two matrices of codes, each less its zero point: exact in int32, but in float32
/// for narrow floats. There may be a zero point for each row on the left and each column on the
/// right. The scales are not read.
Tensor multiply_codes(const Quantized& left, const Quantized& right);
/// What one unit of that product is worth, for scales that are shared as its zero points may be.
Tensor product_scale(const Quantized& left, const Quantized& right);
/// The float32 numbers for `sums` of products, of which each unit is worth `unit`.
Tensor scale_sums(const Tensor& sums, const Tensor& unit);
/// The codes for such sums, by one scale and one zero point.
Tensor requantize_sums(const Tensor& sums, const Tensor& unit, const Tensor& scale,
                       const Tensor& zero_point);

}  // namespace plait::ops
