#include "graph/traversal.h"
#include "ops/linear_algebra.h"
#include "passes/passes.h"

namespace plait {

Function pack_weights(const Function& function, const std::function<int(DType)>& panel_width) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const auto* contraction = node.as<Contract>();
        if (contraction == nullptr || fixed.contains(node.result()) ||
            !fixed.contains(node.inputs[1]) || rank_of(node.inputs[1]) == maximum_rank) {
          return std::nullopt;
        }
        const int width = panel_width(contraction->accumulator);
        const Tensors operands = renamed(node.inputs);
        return Node::make(Contract{contraction->accumulator, width},
                          {operands[0], ops::pack_panels(operands[1], width)}, node.types);
      });
}

}  // namespace plait
