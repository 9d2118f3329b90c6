#pragma once

#include <string>

#include "ops/quantization/formats.h"

// The `dequantize` composite, which tells the passes the format of a quantised weight. Its operands
// are the codes, and in a plain format perhaps the scale and after that the zero point. Those two
// have the type and the shape of the result.

namespace plait::ops {

constexpr std::string_view dequantize_name = "dequantize";

struct DequantizeAttributes {
  const QuantizationFormat* format;
  /// Whether the codes of a plain format come as bytes, with bit fields along the last axis.
  bool has_fields = false;
  /// Why no kernel reads the weight as it is, once weight packing has found that out.
  std::string expanded_because = {};
};
std::string to_string(const DequantizeAttributes& attributes);

inline bool is_dequantize(const Composite& composite) { return composite.name == dequantize_name; }

Tensor dequantize_composite(const DequantizeAttributes& attributes, Tensors operands);

/// The parts that such a composite multiplies out.
QuantizedParts parts_of(const DequantizeAttributes& attributes, const Tensors& operands);

/// The composite for the parts of a plain format.
Tensor dequantize_parts(const QuantizedParts& parts);

/// The values of the unsigned fields of 2, 4 or 8 bits in each row of `bytes`. The scale and the
/// zero point have the result's shape.
Tensor dequantize_fields(const Tensor& bytes, int bits, const Tensor& scale,
                         const Tensor& zero_point);

/// The float32 tensor of these sizes that the vector `bytes` holds in a block format.
Tensor dequantize_blocks(const Tensor& bytes, const QuantizationFormat& format, const Sizes& sizes);

}  // namespace plait::ops
