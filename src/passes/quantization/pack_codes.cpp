#include <bit>

#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/quantization/bit_fields.h"
#include "passes/passes.h"
#include "passes/quantization/codes.h"

// Prepacks the `dequantize` composites that products read, for the GEMM and GEMV kernels to decode.

namespace plait {
namespace {

using namespace ops;
using Encoding = PackedLayout::Encoding;

/// With shorter blocks the scales and zero points would outweigh the saving.
constexpr int64_t shortest_block = 8;

/// The bytes that the codes are stored in, if each holds consecutive ones of a column. Packing
/// those only rearranges the weight, which can then be released.
std::optional<Tensor> stored_bytes(const Reading& fields, const Shape& shape, int per_byte) {
  const int axis = count(shape) - 2;
  const int inner = IndexAllocator().fresh();
  const Expr field = Expr::index(inner, per_byte);
  const Expr k = identity_indices(shape)[axis] * per_byte + field;
  Indices at =
      map_each(fields.indices, [&](const Expr& index) { return replace_index(index, axis, k); });
  if (modulo(at.back(), per_byte) != field) return std::nullopt;
  at.back() = floor_divide(at.back(), per_byte);
  if (uses_index(at, inner)) return std::nullopt;
  return reindex(fields.tensor, shape, at);
}

/// The matrix of codes, with several consecutive ones of a column in each byte.
Tensor as_bytes(const QuantizedOperand& weight, int bits) {
  const Tensor& matrix = weight.codes;
  Shape shape = shape_of(matrix);
  shape.rbegin()[1] = floor_divide(shape.rbegin()[1], 8 / bits);
  if (weight.stored_fields && weight.format->code_bits() == bits) {
    if (const auto bytes = stored_bytes(*weight.stored_fields, shape, 8 / bits)) return *bytes;
  }
  const Tensor fields = cast(swapaxes(matrix, -1, -2), DType::UInt8) & ((1 << bits) - 1);
  return cast(swapaxes(pack_fields(fields, bits, DType::UInt8), -1, -2), matrix.dtype());
}

/// A row of panels for each block. One number for the whole matrix takes no memory.
Tensor parameter_panels(const Tensor& parameter, int64_t block, int width) {
  const int axis = rank_of(parameter) - 2;
  const Expr blocks = ceil_divide(shape_of(parameter)[axis], block);
  const Tensor rows = narrow(narrowest_form(parameter), axis, 0, blocks, block);
  Tensor panels = pack_panels(rows, width);
  if (!repeated_element(rows)) return panels;
  return reindex(rows, shape_of(panels), Indices(rank_of(rows)));
}

/// How many consecutive positions along K share both a zero point and a scale.
int64_t block_along_k(const QuantizedOperand& weight) {
  const int axis = rank_of(weight.codes) - 2;
  const int64_t depth = shape_of(weight.codes)[axis].offset();
  const int64_t zero_block = sharing_along(weight.zero_point, axis, depth);
  const int64_t scale_block = sharing_along(weight.scale, axis, depth);
  if (zero_block == depth || scale_block == depth) return std::min(zero_block, scale_block);
  return std::gcd(zero_block, scale_block);
}

/// Why no kernel can multiply by the packed weight, or nothing if one can.
std::string packing_obstacle(const Node& product, const QuantizedOperand& weight) {
  const QuantizationFormat& format = *weight.format;
  if (product.as<Contract>()->accumulator != DType::Float32) return "its product is not in float32";
  if (is_half(format.code_type)) {
    return is_half(product.inputs[0].dtype()) ? "its product rounds it again" : "";
  }
  if (!weight.is_linear_in_bytes()) return "no kernel decodes this format";
  const int64_t block = block_along_k(weight);
  if (block >= shortest_block) return {};
  return text("a scale and zero point serve {} along the summed axis, and kernels need {} or more",
              block, shortest_block);
}

Tensors multiply_by_codes(const Node& product, const Tensor& left, const QuantizedOperand& weight,
                          int width) {
  const DType accumulator = product.as<Contract>()->accumulator;
  const auto multiply = [&](const PackedLayout& layout, const Tensors& packed) {
    return Node::make(Contract{accumulator, layout}, joined({cast(left, accumulator)}, packed),
                      product.types);
  };
  if (is_half(weight.format->code_type)) {
    return multiply({Encoding::Values, width}, {pack_panels(weight.codes, width)});
  }
  const Shape& shape = shape_of(weight.codes);
  const int64_t block = block_along_k(weight);
  const auto panels_of = [&](const Tensor& parameter, double otherwise) {
    const Tensor usual = reindex(constant(Scalar::from_real(otherwise, accumulator)), shape, {});
    return parameter_panels(Node::is_set(parameter) ? parameter : usual, block, width);
  };
  const Tensors parameters{panels_of(weight.zero_point, 0), panels_of(weight.scale, 1)};
  const auto bits =
      static_cast<int>(std::bit_ceil<unsigned>(std::max(weight.format->code_bits(), 2)));
  const int k_group = 32 / bits;
  if (bits == 8 || shape.rbegin()[1].offset() % k_group != 0 || block % k_group != 0) {
    return multiply({Encoding::ByteCodes, width, 1, block},
                    joined({pack_panels(weight.codes, width)}, parameters));
  }
  return multiply({Encoding::FieldCodes, width, k_group, block},
                  joined({pack_panels(as_bytes(weight, bits), width, 4)}, parameters));
}

/// Records on each composite that is left why it will be expanded.
Function with_obstacles(const Function& function, const TensorMap<std::string>& obstacles) {
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (as_composite(node.result(), dequantize_name) == nullptr) return std::nullopt;
        DequantizeAttributes attributes = attributes_of<DequantizeAttributes>(node);
        const auto found = obstacles.find(node.result());
        attributes.expanded_because =
            found != obstacles.end()
                ? found->second
                : "something reads it other than as the right operand of a matrix product";
        return Tensors{dequantize_composite(attributes, renamed(node.inputs))};
      });
}

}  // namespace

Function pack_codes(const Function& function,
                    const std::function<int(const Node& contraction)>& panel_width) {
  Function raised = raise_quantized_weights(function);
  if (!has_dequantize(raised)) return raised;
  const TensorSet fixed = independent_of_inputs(raised);
  TensorMap<std::string> obstacles;
  const Function packed =
      rewrite(raised, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!has_fixed_right_operand(node, fixed)) return std::nullopt;
        // A product of half types rounds each weight itself, as it decodes it.
        const auto weight = find_codes(before_rounding(renamed(node.inputs[1])));
        if (!weight || !Node::is_set(weight->composite)) return std::nullopt;
        const int width = panel_width(node);
        std::string obstacle = packing_obstacle(node, *weight);
        if (obstacle.empty() && width == 0) {
          obstacle = "this device has no packed kernel for a product of its shape";
        }
        if (obstacle.empty())
          return multiply_by_codes(node, renamed(node.inputs[0]), *weight, width);
        obstacles.emplace(weight->composite, obstacle);
        return std::nullopt;
      });
  return with_obstacles(packed, obstacles);
}

}  // namespace plait
