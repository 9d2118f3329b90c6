#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "passes/passes.h"

namespace plait {

bool has_fixed_right_operand(const Node& node, const TensorSet& fixed) {
  const auto* contraction = node.as<Contract>();
  return contraction != nullptr && !contraction->layout.is_packed() &&
         !fixed.contains(node.result()) && fixed.contains(node.inputs[1]) &&
         rank_of(node.inputs[1]) < maximum_rank;
}

Function pack_weights(const Function& function, const ProductLayout& layout) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!has_fixed_right_operand(node, fixed)) return std::nullopt;
        const DType accumulator = node.as<Contract>()->accumulator;
        const int width = layout.panel_width(accumulator, node.types[0].shape.back());
        // The left operand is read one element at a time, so whoever stores it had better widen it.
        const Tensor left = ops::cast(renamed(node.inputs[0]), accumulator);
        return Node::make(Contract{accumulator, {PackedLayout::Encoding::Values, width}},
                          {left, ops::pack_panels(renamed(node.inputs[1]), width)}, node.types);
      });
}

}  // namespace plait
