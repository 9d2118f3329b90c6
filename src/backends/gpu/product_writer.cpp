#include "backends/gpu/product_writer.h"

#include "graph/traversal.h"
#include "kernel/elements.h"

namespace plait::gpu {

const Node& contraction_in(const Function& body) {
  const Nodes nodes = topological_order(body.outputs);
  return **std::ranges::find_if(nodes,
                                [](const Node* node) { return node->as<Contract>() != nullptr; });
}

ProductWriter::ProductWriter(const kernel::Request& request, const Target& gpu)
    : StageWriter(request, gpu),
      body(request.group.body),
      node(contraction_in(body)),
      form(*node.as<Contract>()),
      axes(space, node) {}

void ProductWriter::write_epilogue(Value sums) {
  evaluator.supply(node.result(), kernel::apply_map(MapOp::Cast, {sums}, node.types[0].dtype));
  evaluator.store_results(reshape_indices(joined(axes.leading, {axes.column}), node.types[0].shape,
                                          shape_of(body.outputs[0])));
}

}  // namespace plait::gpu
