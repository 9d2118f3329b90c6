#include "graph/known_values.h"
#include "graph/printer.h"
#include "graph/traversal.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace plait {
namespace {

Tensor filled(const TensorType& type, int64_t value) {
  return reindex(constant(Scalar::from_integer(value, type.dtype)), type.shape, {});
}

/// Each element of an int64 tensor as an expression of its position, if there is one.
std::optional<Expr> index_expression(const Tensor& tensor) {
  if (tensor.dtype() != DType::Int64) return std::nullopt;
  if (const auto* iota = as<Iota>(tensor)) return iota->value;
  const std::optional<Scalar> number = repeated_constant(tensor);
  const bool is_modest = number && std::abs(number->real()) < 1e9;
  return is_modest ? std::optional<Expr>(number->integer()) : std::nullopt;
}

/// Exporters build masks from tests such as `arange(n) >= 0`. Deciding them lets the rest of the
/// mask lose that axis.
std::optional<Tensor> fold_positions(MapOp op, const Tensors& operands, const TensorType& type) {
  if (op != MapOp::Add && op != MapOp::Less && op != MapOp::LessEqual) return std::nullopt;
  const std::optional<Expr> left = index_expression(operands[0]);
  const std::optional<Expr> right = index_expression(operands[1]);
  if (!left || !right || is_too_complex({*left, *right})) return std::nullopt;
  if (op == MapOp::Add) {
    return left->constant() == right->constant() ? std::nullopt
                                                 : std::optional(iota(type.shape, *left + *right));
  }
  const Expr margin = *right - *left - (op == MapOp::Less ? 1 : 0);
  if (is_nonnegative(margin)) return filled(type, 1);
  if (is_nonnegative(-margin - 1)) return filled(type, 0);
  return std::nullopt;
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

bool varies_along(const Tensor& tensor, int axis) {
  if (const auto* iota = as<Iota>(tensor)) return uses_index(iota->value, axis);
  const Reindex* view = as_view(tensor);
  return view == nullptr || uses_index(view->indices, axis);
}

class Simplifier {
 public:
  Tensors operator()(const Node& node, const Renaming& renamed) {
    if (node.as<Input>() != nullptr) return node.results();
    const Tensors operands = renamed(node.inputs);
    const TensorType& type = node.types[0];
    if (node.types.size() == 1 && contains(type.shape, 0)) return {filled(type, 0)};
    if (const Reindex* view = as_view(node.result())) {
      return {unique(reindex(operands[0], type.shape, view->indices))};
    }
    if (const auto* elementwise = node.as<Map>()) {
      return {unique(simplify_map(elementwise->op, operands, type))};
    }
    return Node::of(unique(node.with_inputs(operands)[0])).results();
  }

 private:
  Tensor simplify_map(MapOp op, const Tensors& operands, const TensorType& type) {
    if (auto folded = fold_positions(op, operands, type)) return *folded;
    if (auto folded = fold_truth(op, operands)) return *folded;
    Shape core = type.shape;
    for (int axis = 0; axis < count(core); ++axis) {
      const auto varies = [&](const Tensor& operand) { return varies_along(operand, axis); };
      if (std::ranges::none_of(operands, varies)) core[axis] = 1;
    }
    const Indices at = identity_indices(core);
    const Tensors cores = map_each(
        operands, [&](const Tensor& operand) { return unique(reindex(operand, core, at)); });
    return ops::broadcast_to(unique(map(op, cores, type.dtype)), type.shape);
  }

  /// The first tensor seen that has the same operation on the same operands.
  Tensor unique(const Tensor& tensor) {
    const Node& node = Node::of(tensor);
    if (node.as<Input>() != nullptr) return tensor;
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
