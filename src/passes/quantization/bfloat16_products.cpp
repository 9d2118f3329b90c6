#include "graph/primitives.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "passes/passes.h"
#include "passes/quantization/codes.h"

namespace plait {
namespace {

bool can_take_pairs(const Node& node) {
  if (!is_plain_contraction(node) || node.as<Contract>()->accumulator != DType::Float32)
    return false;
  const int64_t depth = shape_of(node.inputs[0]).back().constant().value_or(0);
  return depth > 0 && depth % 2 == 0;
}

/// Rounds before a transposition, which the product's packing does faster than a copy would.
Tensor rounded_operand(const Tensor& operand) {
  const Reindex* view = as_view(operand);
  const Shape& shape = shape_of(operand);
  if (view != nullptr &&
      is_nonnegative(element_count(shape) - element_count(shape_of(input_of(operand))))) {
    return reindex(rounded_operand(input_of(operand)), shape, view->indices);
  }
  return ops::cast(ops::cast(operand, DType::BFloat16), DType::Float32);
}

}  // namespace

Function round_products(const Function& function) {
  // A GEMV would have to read a float32 operand all the same.
  constexpr int64_t fewest_rows = 8;
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!can_take_pairs(node) || node.types[0].dtype != DType::Float32 ||
            fixed.contains(node.result())) {
          return std::nullopt;
        }
        const Shape& shape = node.types[0].shape;
        // A batch of right operands may be attention's, which must stay as it is to be recognised.
        if (element_count(part(shape_before_broadcast({node.inputs[1]}), 0, count(shape) - 2)) != 1)
          return std::nullopt;
        const bool is_gemv =
            element_count(part(shape, 0, count(shape) - 1)).bounds().high < fewest_rows;
        // Quantised weights are smaller still.
        if (has_byte_codes(node.inputs[1]) || (is_gemv && !fixed.contains(node.inputs[1])))
          return std::nullopt;
        return node.with_inputs(map_each(renamed(node.inputs), rounded_operand));
      });
}

Function use_bfloat16_products(const Function& function, const ProductLayout& layout) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!can_take_pairs(node)) return std::nullopt;
        const Tensor left = narrowest_form(renamed(node.inputs[0]));
        const Tensor right = narrowest_form(renamed(node.inputs[1]));
        if (left.dtype() != DType::BFloat16 || right.dtype() != DType::BFloat16)
          return std::nullopt;
        if (!has_fixed_right_operand(node, fixed)) {
          return Node::make(node.operation, {left, right}, node.types);
        }
        // A quantised weight stays packed in its own format.
        const auto quantized = find_codes(before_rounding(node.inputs[1]));
        if (quantized && quantized->codes.dtype() != DType::BFloat16) return std::nullopt;
        const int width = layout.panel_width(DType::Float32, node.types[0].shape.back());
        const Contract product{DType::Float32, {PackedLayout::Encoding::DotProducts, width, 2}};
        return Node::make(product, {left, ops::pack_panels(right, width, 2)}, node.types);
      });
}

}  // namespace plait
