#include "graph/known_values.h"
#include "graph/printer.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/passes.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

Tensor filled(const TensorType& type, int64_t value) {
  return reindex(constant(Scalar::from_integer(value, type.dtype)), type.shape, {});
}

/// Keeps arithmetic on positions within the algebra. Exporters build masks from tests such as
/// `arange(n) >= 0`, and deciding them lets the rest of the mask lose that axis.
std::optional<Tensor> fold_positions(MapOp op, const Tensors& operands, const TensorType& type) {
  std::vector<Expr> formulas;
  for (const Tensor& operand : operands) {
    const std::optional<Expr> formula = formula_of(operand);
    if (!formula) return std::nullopt;
    formulas.push_back(*formula);
  }
  if (op != MapOp::Less && op != MapOp::LessEqual) {
    const std::optional<Expr> result = combine_formulas(op, formulas);
    if (!result) return std::nullopt;
    if (result->has_indices()) return iota(type.shape, *result);
    return reindex(ops::size_value(*result), type.shape, {});
  }
  const std::optional<Expr> gap = combine_formulas(MapOp::Subtract, {formulas[1], formulas[0]});
  if (!gap) return std::nullopt;
  const Expr margin = *gap - (op == MapOp::Less ? 1 : 0);
  if (is_nonnegative(margin)) return filled(type, 1);
  if (is_nonnegative(-margin - 1)) return filled(type, 0);
  return std::nullopt;
}

/// A lookup is a view along each axis whose positions are a formula that stays in range.
Tensor simplify_gather(Gather lookup, const Tensors& operands, const Shape& shape) {
  std::vector<int> axes;
  Tensors positions;
  for (int n = 0; n < count(lookup.axes); ++n) {
    const int axis = lookup.axes[n];
    const std::optional<Expr> index = formula_of(operands[n + 1]);
    if (index && is_nonnegative(*index) &&
        is_nonnegative(shape_of(operands[0])[axis] - 1 - *index)) {
      lookup.indices[axis] = *index;
    } else {
      axes.push_back(axis);
      positions.push_back(operands[n + 1]);
    }
  }
  if (axes.empty()) return reindex(operands[0], shape, lookup.indices);
  return gather(operands[0], lookup.indices, axes, positions);
}

std::optional<Tensor> fold_truth(MapOp op, const Tensors& operands) {
  if (operands[0].dtype() != DType::Bool) return std::nullopt;
  if (op == MapOp::Select) {
    const std::optional<Scalar> truth = repeated_constant(operands[0]);
    return truth ? std::optional(operands[truth->integer() != 0 ? 1 : 2]) : std::nullopt;
  }
  if (op != MapOp::And && op != MapOp::Or) return std::nullopt;
  for (const int side : {0, 1}) {
    const std::optional<Scalar> truth = repeated_constant(operands[side]);
    if (truth) return operands[(truth->integer() != 0) == (op == MapOp::And) ? 1 - side : side];
  }
  return std::nullopt;
}

class Simplifier {
 public:
  Tensors operator()(const Node& node, const Renaming& renamed) {
    poll_cancellation();
    if (node.as<Input>() != nullptr) return node.results();
    const Tensors operands = renamed(node.inputs);
    const TensorType& type = node.types[0];
    if (node.types.size() == 1 && contains(type.shape, 0)) return {ops::zeros_of(type)};
    if (const Reindex* view = as_view(node.result())) {
      return {unique(reindex(operands[0], type.shape, view->indices))};
    }
    if (const auto* elementwise = node.as<Map>()) {
      return {unique(simplify_map(*elementwise, operands, type))};
    }
    if (const auto* lookup = node.as<Gather>()) {
      return {unique(simplify_gather(*lookup, operands, type.shape))};
    }
    return Node::of(unique(node.with_inputs(operands)[0])).results();
  }

 private:
  Tensor simplify_map(const Map& operation, const Tensors& operands, const TensorType& type) {
    if (auto folded = fold_positions(operation.op, operands, type)) return *folded;
    if (auto folded = fold_truth(operation.op, operands)) return *folded;
    const Shape core = shape_before_broadcast(operands);
    const Indices at = identity_indices(core);
    const Tensors cores = map_each(
        operands, [&](const Tensor& operand) { return unique(reindex(operand, core, at)); });
    return broadcast_to(unique(map(operation, cores, type.dtype)), type.shape);
  }

  /// Common subexpression elimination (CSE): gives the first tensor seen that has the same
  /// operation on the same operands.
  Tensor unique(const Tensor& tensor) {
    const Node& node = Node::of(tensor);
    if (node.as<Input>() != nullptr || is_collective(node)) return tensor;
    std::string key = describe(node);
    for (const Tensor& operand : node.inputs) {
      key += " " + std::to_string(numbers_.emplace(operand, count(numbers_)).first->second);
    }
    return Node::of(seen_.emplace(std::move(key), tensor).first->second)
        .result(Node::result_of(tensor));
  }

  TensorMap<int> numbers_;
  std::unordered_map<std::string, Tensor> seen_;
};

}  // namespace

Function simplify(const Function& function) {
  Simplifier simplifier;
  return rewrite(function, std::ref(simplifier));
}

}  // namespace plait
