#include "graph/control_flow.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "passes/passes.h"

namespace plait {
namespace {

/// Gives the contraction's result, with `pack(width)` for its right operand.
Tensors with_panels(const Node& product, const Tensor& left, const ProductLayout& layout,
                    const std::function<Tensor(int width)>& pack) {
  const DType accumulator = product.as<Contract>()->accumulator;
  const int width = layout.panel_width(accumulator, product.types[0].shape.back());
  // The left operand is read one element at a time, so whoever stores it had better widen it.
  return Node::make(Contract{accumulator, {PackedLayout::Encoding::Values, width}},
                    {ops::cast(left, accumulator), pack(width)}, product.types);
}

/// The loop's operands that stay the same but are no constants, and the views of those.
TensorSet invariant_views(const Function& body, const Tensors& operands, int carried) {
  TensorSet found;
  for (int n = carried; n < count(operands); ++n) {
    if (as<Constant>(operands[n]) == nullptr) found.insert(body.inputs[n]);
  }
  for (const Node* node : topological_order(body.outputs)) {
    const Tensor view = node->result();
    if (as_view(view) == nullptr || !found.contains(node->inputs[0])) continue;
    // A view that repeats its source would take more memory once packed.
    if (is_nonnegative(element_count(shape_of(node->inputs[0])) - element_count(shape_of(view)))) {
      found.insert(view);
    }
  }
  return found;
}

Tensors with_packed_invariants(While loop, Tensors operands, const ProductLayout& layout) {
  const Function body = recognise(simplify(loop.body));
  const TensorSet invariant = invariant_views(body, operands, loop.carried);
  const Tensors given = operands;
  const auto packed_outside = [&](const Tensor& matrix, int width) {
    const Tensor panels = ops::pack_panels(call({body.inputs, {matrix}}, given)[0], width);
    operands.push_back(call(as<Composite>(panels)->body, Node::of(panels).inputs)[0]);
    for (Function* function : {&loop.condition, &loop.body}) {
      function->inputs.push_back(input("", type_of(panels)));
    }
    return loop.body.inputs.back();
  };
  const auto rule = [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
    if (!has_fixed_right_operand(node, invariant) || !is_float(node.types[0].dtype)) {
      return std::nullopt;
    }
    return with_panels(node, renamed(node.inputs[0]), layout,
                       std::bind_front(packed_outside, node.inputs[1]));
  };
  loop.body.outputs = rewrite(body, rule).outputs;
  return repeat_while(loop, operands);
}

}  // namespace

bool has_fixed_right_operand(const Node& node, const TensorSet& fixed) {
  return is_plain_contraction(node) && !fixed.contains(node.result()) &&
         fixed.contains(node.inputs[1]) && rank_of(node.inputs[1]) < maximum_rank;
}

Function pack_weights(const Function& function, const ProductLayout& layout) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   if (!has_fixed_right_operand(node, fixed)) return std::nullopt;
                   return with_panels(node, renamed(node.inputs[0]), layout, [&](int width) {
                     return ops::pack_panels(renamed(node.inputs[1]), width);
                   });
                 });
}

Function pack_invariants(const Function& function, const ProductLayout& layout) {
  constexpr int64_t fewest_rounds = 4;
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   const auto* loop = node.as<While>();
                   if (loop == nullptr || !is_host_step(node) || binds_within(node) ||
                       (loop->bound && loop->bound->bounds().high < fewest_rounds)) {
                     return std::nullopt;
                   }
                   return with_packed_invariants(*loop, renamed(node.inputs), layout);
                 });
}

}  // namespace plait
