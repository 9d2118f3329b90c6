#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait {
namespace {

/// A product with one weight matrix, and the bias that is added to it, if any.
struct Projection {
  Tensor weights;
  std::optional<Tensor> bias;
  Tensor result;
};

/// The constant vector that `tensor` repeats for each of its rows.
std::optional<Tensor> as_bias(const Tensor& tensor, const TensorSet& fixed) {
  const Reindex* view = as_view(tensor);
  if (view == nullptr || !fixed.contains(input_of(tensor))) return std::nullopt;
  const Expr& columns = shape_of(tensor).back();
  const Indices expected{Expr::index(rank_of(tensor) - 1, columns)};
  if (view->indices != expected || shape_of(input_of(tensor))[0] != columns) return std::nullopt;
  return input_of(tensor);
}

std::optional<Projection> as_projection(const Node& node, const Uses& uses,
                                        const TensorSet& fixed) {
  if (!has_fixed_right_operand(node, fixed)) return std::nullopt;
  const Shape& shape = shape_of(node.inputs[1]);
  if (element_count(part(shape, 0, count(shape) - 2)) != 1) return std::nullopt;
  Projection projection{node.inputs[1], std::nullopt, node.result()};
  if (uses.total(projection.result) == 1 && !uses.is_output(projection.result)) {
    const Tensor user = uses.users(projection.result)[0]->result();
    if (is_map(user, MapOp::Add)) {
      projection.bias = as_bias(input_of(user, same(input_of(user), node.result()) ? 1 : 0), fixed);
      if (projection.bias) projection.result = user;
    }
  }
  // Arithmetic that follows is better off as the epilogue of a contraction of its own.
  const auto is_arithmetic = [](const Node* user) { return user->as<Map>() != nullptr; };
  if (uses.is_output(projection.result) ||
      std::ranges::any_of(uses.users(projection.result), is_arithmetic)) {
    return std::nullopt;
  }
  return projection;
}

Tensors multiply_together(const Tensor& left, const std::vector<Projection>& projections) {
  const Tensors weights = map_each(projections, [](const Projection& one) { return one.weights; });
  Tensor merged = contract(left, concat(weights, -1));
  if (std::ranges::any_of(projections,
                          [](const Projection& one) { return one.bias.has_value(); })) {
    // Adding -0 changes nothing, not even the sign of a zero.
    const Tensor nothing = constant(Scalar::from_real(-0.0, left.dtype()));
    const Tensors biases = map_each(projections, [&](const Projection& one) {
      return one.bias ? *one.bias : broadcast_to(nothing, {shape_of(one.weights).back()});
    });
    merged = ops::elementwise(MapOp::Add, {merged, concat(biases, 0)});
  }
  return split(merged,
               map_each(weights, [](const Tensor& matrix) { return shape_of(matrix).back(); }), -1);
}

}  // namespace

Function merge_contractions(const Function& function) {
  const Uses uses(function);
  const TensorSet fixed = independent_of_inputs(function);
  TensorMap<std::vector<Projection>> by_left_operand;
  TensorMap<Tensor> left_operand_of;
  for (const Node* node : topological_order(function.outputs)) {
    if (const std::optional<Projection> projection = as_projection(*node, uses, fixed)) {
      by_left_operand[node->inputs[0]].push_back(*projection);
      left_operand_of.emplace(projection->result, node->inputs[0]);
    }
  }
  TensorMap<Tensor> merged;
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   const auto left = left_operand_of.find(node.result());
                   if (left == left_operand_of.end()) return std::nullopt;
                   const std::vector<Projection>& siblings = by_left_operand.at(left->second);
                   if (siblings.size() == 1) return std::nullopt;
                   if (!merged.contains(node.result())) {
                     const Tensors results = multiply_together(renamed(left->second), siblings);
                     for (int n = 0; n < count(siblings); ++n) {
                       merged.emplace(siblings[n].result, results[n]);
                     }
                   }
                   return Tensors{merged.at(node.result())};
                 });
}

}  // namespace plait
