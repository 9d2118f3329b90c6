#include "backends/cpu/gemm/product.h"

namespace plait::cpu {

Product::Product(kernel::IndexSpace& index_space, kernel::Evaluator& group, const Node& contraction,
                 const Target& machine)
    : ProductAxes(index_space, contraction),
      space(index_space),
      builder(space.builder()),
      evaluator(group),
      target(machine),
      node(contraction),
      form(*node.as<Contract>()),
      k_at_once(form.layout.has_codes() ? 1 : form.layout.k_group),
      tile(TileShape::of(target, form.accumulator, columns)) {}

}  // namespace plait::cpu
