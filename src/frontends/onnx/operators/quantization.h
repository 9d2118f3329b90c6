#pragma once

#include "frontends/onnx/operators.h"

// Linear quantisation, in which a code stands for (code - zero_point) * scale.

namespace plait::onnx {

struct Quantized {
  /// The codes, their scale and their zero point are these inputs.
  static Quantized from_inputs(const Call& call, int codes_at, int scale_at, int zero_point_at);

  /// The numbers in float32, for a scale and a zero point that broadcast to the codes.
  Tensor values() const;

  Tensor codes;
  Tensor scale;
  std::optional<Tensor> zero_point;
};

/// Rounds `steps`, which are numbers divided by their scale, to the nearest codes of type `dtype`.
Tensor round_to_codes(const Tensor& steps, const std::optional<Tensor>& zero_point, DType dtype,
                      bool saturates = true);
/// uint8 codes whose range just covers `x` and 0.
Quantized quantize_by_range(const Tensor& x);

/// A scale or zero point that must have one element, in rank 0.
Tensor per_tensor(const Tensor& parameter);
std::optional<Tensor> per_tensor(const std::optional<Tensor>& parameter);
/// A view of `parameter` in the shape `shape`, in which each element serves a block along `axis`.
Tensor per_block(const Tensor& parameter, const Shape& shape, int axis, int64_t block_size);

/// The product of two matrices of codes, each less its zero point: exact in int32, but in float32
/// for narrow floats. There may be a zero point for each row on the left and each column on the
/// right.
Tensor multiply_codes(const Tensor& left, const std::optional<Tensor>& left_zero,
                      const Tensor& right, const std::optional<Tensor>& right_zero);

Results translate_quantize_linear(Call& call);
Results translate_dequantize_linear(Call& call);
/// QLinearConv, on `x` in place of its first input.
Tensor convolve_quantized(Call& call, const Tensor& x);

/// In packed_formats.cpp.
Results translate_dequantize_packed(Call& call);

}  // namespace plait::onnx
