#include "graph/verifier.h"

#include "base/text.h"
#include "graph/printer.h"
#include "graph/traversal.h"

namespace plait {
namespace {

bool fit(const Tensors& inside, const std::vector<TensorType>& outside) {
  return map_each(inside, type_of) == outside;
}

/// Each overload says whether the node is well formed.
struct Checker {
  const Shape& operand_shape(int position) const { return shape_of(node.inputs[position]); }

  bool reads_within_rank(const Indices& indices) const {
    bool is_valid = indices.size() == operand_shape(0).size();
    for (const Expr& index : indices) {
      for_each_variable(index, [&](const Atom& atom) {
        is_valid &= atom.kind != Atom::Kind::Index ||
                    (atom.id < count(type.shape) && atom.left == type.shape[atom.id]);
      });
    }
    return is_valid && node.inputs[0].dtype() == type.dtype;
  }

  /// Whether `body` takes the operands from number `first` on, and gives the node's results.
  bool matches(const Function& body, int first = 0) const {
    return fit(body.inputs, map_each(part(node.inputs, first), type_of)) &&
           fit(body.outputs, node.types);
  }

  /// Whether the operands from number `first` on are positions of this shape, one for each axis.
  bool has_positions(int first, const std::vector<int>& axes, const Shape& shape) const {
    return fit(part(node.inputs, first), std::vector(axes.size(), TensorType{DType::Int64, shape}));
  }

  bool operator()(const Input& /*input*/) const { return inputs.contains(node.result()); }
  bool operator()(const Constant& constant) const { return constant.weight->array.type() == type; }
  bool operator()(const Iota& /*iota*/) const { return type.dtype == DType::Int64; }
  bool operator()(const Reindex& view) const { return reads_within_rank(view.indices); }
  bool operator()(const Scan& /*scan*/) const { return type_of(node.inputs[0]) == type; }
  bool operator()(const Composite& composite) const { return matches(composite.body); }
  bool operator()(const Group& group) const { return matches(group.body); }

  bool operator()(const Sort& /*sort*/) const { return operand_shape(0) == type.shape; }
  bool operator()(const Extern& /*call*/) const { return true; }
  bool operator()(const Bind& /*bind*/) const { return type == TensorType{DType::Int64, {}}; }

  bool operator()(const Branch& branch) const {
    return std::ranges::all_of(branch.cases,
                               [&](const Function& body) { return matches(body, 1); });
  }

  bool operator()(const While& loop) const {
    const std::vector<TensorType> operands = map_each(node.inputs, type_of);
    return fit(loop.condition.inputs, operands) && fit(loop.body.inputs, operands) &&
           fit(part(loop.body.outputs, 0, loop.carried), part(operands, 0, loop.carried)) &&
           (loop.bound || loop.carried == count(node.types));
  }

  bool operator()(const Scatter& scatter) const {
    return node.inputs.size() >= 2 && has_positions(2, scatter.axes, operand_shape(1)) &&
           type_of(node.inputs[0]) == type && node.inputs[1].dtype() == type.dtype &&
           scatter.indices.size() == type.shape.size();
  }

  bool operator()(const Literal& literal) const {
    return element_count(type.shape) == count(literal.values);
  }

  bool operator()(const Map& map) const {
    if (map.op != MapOp::Call && count(node.inputs) != arity(map.op)) return false;
    const DType dtype = node.inputs.back().dtype();
    for (int position = 0; position < count(node.inputs); ++position) {
      const DType expected = map.op == MapOp::Select && position == 0 ? DType::Bool : dtype;
      if (type_of(node.inputs[position]) != TensorType{expected, type.shape}) return false;
    }
    return accepts(map.op, dtype) &&
           (map.op == MapOp::Cast || type.dtype == result_type_of(map.op, dtype));
  }

  bool operator()(const Concat& concat) const {
    return std::ranges::all_of(node.inputs, [&](const Tensor& piece) {
      TensorType widened = type_of(piece);
      widened.shape.at(concat.axis) = type.shape[concat.axis];
      return widened == type;
    });
  }

  bool operator()(const Reduce& reduce) const {
    TensorType reduced = type_of(node.inputs[0]);
    for (const int axis : reduce.axes) reduced.shape.at(axis) = 1;
    return reduced == type;
  }

  bool operator()(const Contract& contract) const {
    const Shape& left = operand_shape(0);
    const Shape& right = operand_shape(1);
    const int rank = count(type.shape);
    if (count(left) != rank || count(right) != rank + (contract.layout.is_packed() ? 1 : 0)) {
      return false;
    }
    for (int axis = 0; axis < rank - 2; ++axis) {
      if (right[axis] != 1 && right[axis] != left[axis]) return false;
    }
    return left.back() == right[right.size() - 2] * contract.layout.k_group &&
           part(left, 0, rank - 1) == part(type.shape, 0, rank - 1);
  }

  bool operator()(const Gather& gather) const {
    return !node.inputs.empty() && has_positions(1, gather.axes, type.shape) &&
           reads_within_rank(gather.indices);
  }

  const Node& node;
  const TensorType& type;
  const TensorSet& inputs;
};

}  // namespace

void verify(const Function& function, std::string_view pass) {
  const TensorSet inputs(function.inputs.begin(), function.inputs.end());
  for (const Node* node : topological_order(function.outputs)) {
    if (std::visit(Checker{*node, node->types[0], inputs}, node->operation)) continue;
    fail<Error>("internal error: after {}, {} does not fit its operands {} (node {})", pass,
                describe(*node), join(map_each(node->inputs, type_of)), quote(node->origin));
  }
}

}  // namespace plait
