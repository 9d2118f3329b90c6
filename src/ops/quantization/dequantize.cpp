#include "ops/quantization/dequantize.h"

#include "ops/core/core.h"
#include "ops/quantization/bit_fields.h"

namespace plait::ops {

std::string to_string(const DequantizeAttributes& attributes) {
  const auto& [format, has_fields, reason] = attributes;
  return text("{}{}{}{}", format->name, has_fields ? " fields" : "",
              reason.empty() ? "" : ", expanded because ", reason);
}

QuantizedParts parts_of(const DequantizeAttributes& attributes, const Tensors& operands) {
  const QuantizationFormat& format = *attributes.format;
  if (format.block > 0) return QuantizedParts::of_blocks(operands[0], format);
  QuantizedParts parts{&format, operands[0]};
  if (operands.size() > 1) parts.scale = operands[1];
  if (operands.size() > 2) parts.zero_point = operands[2];
  if (attributes.has_fields) {
    const Shape& shape = shape_of(parts.scale);
    parts.codes = unpack_fields(operands[0], format.code_bits(), shape.back());
    parts.stored_fields = Reading{operands[0], identity_indices(shape)};
  }
  return parts;
}

Tensor dequantize_composite(const DequantizeAttributes& attributes, Tensors operands) {
  const auto definition = [&](const Tensors& inside) {
    return Tensors{parts_of(attributes, inside).values()};
  };
  // Autodiff leaves a composite whole if it has a derivative, so a frozen weight keeps its format.
  const auto derivative = [attributes](const Backward& backward) {
    Tensors cotangents(backward.inputs.size());
    const Tensor& cotangent = backward.cotangents[0];
    if (cotangents.size() > 1 && backward.wanted[1]) {
      cotangents[1] = cotangent * parts_of(attributes, backward.inputs).centered();
    }
    if (cotangents.size() > 2 && backward.wanted[2]) {
      cotangents[2] = -cotangent * backward.inputs[1];
    }
    return cotangents;
  };
  return composite(std::string(dequantize_name), attributes, std::move(operands), definition, {},
                   derivative)[0];
}

Tensor dequantize_parts(const QuantizedParts& parts) {
  Tensors operands{parts.codes};
  if (Node::is_set(parts.scale)) operands.push_back(parts.scale);
  if (const Tensor& zero_point = parts.zero_point; Node::is_set(zero_point)) {
    operands.resize(2, broadcast_to(scalar_like(zero_point, 1), shape_of(zero_point)));
    operands.push_back(zero_point);
  }
  return dequantize_composite({parts.format}, operands);
}

Tensor dequantize_fields(const Tensor& bytes, int bits, const Tensor& scale,
                         const Tensor& zero_point) {
  const QuantizationFormat& format = QuantizationFormat::of_integers(bits, /*is_signed=*/false);
  return dequantize_composite({.format = &format, .has_fields = true}, {bytes, scale, zero_point});
}

Tensor dequantize_blocks(const Tensor& bytes, const QuantizationFormat& format,
                         const Sizes& sizes) {
  const int64_t size = checked_byte_count(DType::UInt8, sizes) / format.block * format.block_bytes;
  if (sizes.empty() || sizes.back() % format.block != 0) {
    fail<ArgumentError>("the rows of [{}] are no whole blocks of {}", join(sizes), format.block);
  }
  if (bytes.dtype() != DType::UInt8 || rank_of(bytes) != 1 ||
      !assume_equal(shape_of(bytes)[0], size)) {
    fail<ArgumentError>("expected u8[{}], got {}", size, type_of(bytes));
  }
  Shape rows = to_shape(sizes);
  rows.back() = Expr(sizes.back() / format.block) * format.block_bytes;
  return dequantize_composite({&format}, {reshape(bytes, rows)});
}

}  // namespace plait::ops
