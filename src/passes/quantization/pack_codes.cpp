#include <bit>

#include "graph/reading.h"
#include "graph/traversal.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/quantization/bit_fields.h"
#include "passes/passes.h"
#include "passes/quantization/codes.h"

namespace plait {
namespace {

using namespace ops;

/// How many bits of a byte the codes use, as told by the mask or shift that made them.
int bits_of(const Reading& codes) {
  const bool is_signed = is_signed_integer(codes.tensor.dtype());
  if (!is_map(codes.tensor, is_signed ? MapOp::ShiftRight : MapOp::And)) return 8;
  const std::optional<Scalar> amount = repeated_constant(input_of(codes.tensor, 1));
  for (const int bits : {2, 4}) {
    if (amount && amount->integer() == (is_signed ? 8 - bits : (1 << bits) - 1)) return bits;
  }
  return 8;
}

/// The bytes that the codes were cut from, if each holds consecutive ones of a column.
std::optional<Tensor> original_bytes(const Reading& codes, const Shape& shape, int bits) {
  if (!is_map(codes.tensor, MapOp::And)) return std::nullopt;
  const Reading shifted = codes.operand(0);
  if (!is_map(shifted.tensor, MapOp::ShiftRight)) return std::nullopt;
  const Reading amount = shifted.operand(1);
  if (!is_map(amount.tensor, MapOp::Cast)) return std::nullopt;
  const Reading position = amount.operand(0);
  const auto* formula = as<Iota>(position.tensor);
  if (formula == nullptr) return std::nullopt;

  const int axis = count(shape) - 2;
  const Expr field = Expr::index(maximum_rank, 8 / bits);
  const Expr step = identity_indices(shape)[axis] * (8 / bits) + field;
  const auto by_byte = [&](const Expr& index) { return replace_index(index, axis, step); };
  const Reading bytes = shifted.operand(0);
  const Indices indices = map_each(bytes.indices, by_byte);
  const bool is_in_order =
      by_byte(substitute_indices(formula->value, position.indices)) == field * bits;
  if (!is_in_order || uses_index(indices, maximum_rank)) return std::nullopt;
  return reindex(bytes.tensor, shape, indices);
}

/// The matrix with several consecutive codes of a column in each byte.
Tensor as_bytes(const Tensor& matrix, const Reading& codes, int bits) {
  Shape shape = shape_of(matrix);
  shape.rbegin()[1] = floor_divide(shape.rbegin()[1], 8 / bits);
  if (std::optional<Tensor> bytes = original_bytes(codes, shape, bits)) return *bytes;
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

std::optional<Tensors> multiply_by_codes(const Node& node, const Tensor& left, Codes right,
                                         int width) {
  const DType accumulator = node.as<Contract>()->accumulator;
  const Shape& shape = shape_of(right.codes);
  const int axis = count(shape) - 2;
  const int64_t depth = shape[axis].offset();
  const auto multiply = [&](const PackedLayout& layout, const Tensors& packed) {
    return Node::make(Contract{accumulator, layout}, joined({cast(left, accumulator)}, packed),
                      node.types);
  };
  if (is_half(right.codes.dtype())) {
    if (Node::is_set(right.zero) || Node::is_set(right.scale) || is_half(left.dtype()))
      return std::nullopt;
    return multiply({PackedLayout::Encoding::Values, width}, {pack_panels(right.codes, width)});
  }
  const auto filled = [&](double value) {
    return reindex(constant(Scalar::from_real(value, accumulator)), shape, {});
  };
  if (!Node::is_set(right.zero)) right.zero = filled(0);
  if (!Node::is_set(right.scale)) right.scale = filled(1);
  const int64_t zero_block = sharing_along(right.zero, axis, depth);
  const int64_t scale_block = sharing_along(right.scale, axis, depth);
  const int64_t block = zero_block == depth    ? scale_block
                        : scale_block == depth ? zero_block
                                               : std::gcd(zero_block, scale_block);
  // With shorter blocks the parameters would outweigh the saving.
  constexpr int64_t shortest_block = 8;
  if (block < shortest_block) return std::nullopt;

  const Reading codes = Reading{right.codes, identity_indices(shape)}.behind_views();
  const int bits = bits_of(codes);
  const int fields = 32 / bits;
  const bool fills_words = bits < 8 && depth % fields == 0 && block % fields == 0;
  const Tensor panels = fills_words ? pack_panels(as_bytes(right.codes, codes, bits), width, 4)
                                    : pack_panels(right.codes, width);
  return multiply(
      {fills_words ? PackedLayout::Encoding::FieldCodes : PackedLayout::Encoding::ByteCodes, width,
       fills_words ? fields : 1, block},
      {panels, parameter_panels(right.zero, block, width),
       parameter_panels(right.scale, block, width)});
}

/// A product of half types rounds each weight itself, as it decodes it.
Tensor before_rounding(const Tensor& weights) {
  const Reindex* view = as_view(weights);
  const Tensor& source = view != nullptr ? input_of(weights) : weights;
  if (!is_half(source.dtype()) || !is_map(source, MapOp::Cast)) return weights;
  return view != nullptr ? reindex(input_of(source), shape_of(weights), view->indices)
                         : input_of(source);
}

}  // namespace

Function pack_codes(const Function& function,
                    const std::function<int(const Node& contraction)>& panel_width) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!has_fixed_right_operand(node, fixed) ||
            node.as<Contract>()->accumulator != DType::Float32) {
          return std::nullopt;
        }
        const std::optional<Codes> right = find_codes(before_rounding(renamed(node.inputs[1])));
        const int width = right ? panel_width(node) : 0;
        if (width == 0) return std::nullopt;
        return multiply_by_codes(node, renamed(node.inputs[0]), *right, width);
      });
}

}  // namespace plait
