#include "graph/rows.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait {
namespace {

using AxisList = std::vector<int>;

bool factor_varies(const Tensor& factor, int axis) {
  const auto* view = as<Reindex>(factor);
  return view == nullptr || uses_index(joined(view->indices, view->conditions), axis);
}

/// The part that each axis of a product plays in a contraction.
struct AxisRoles {
  Shape sizes(const AxisList& axes) const {
    return map_each(axes, [&](int axis) { return shape[axis]; });
  }

  /// `factor` as [batch..., outer, inner].
  Tensor as_matrices(const Tensor& factor, const AxisList& outer, const AxisList& inner) const {
    const Shape matrices =
        joined(sizes(batch), {element_count(sizes(outer)), element_count(sizes(inner))});
    const Indices at = identity_indices(matrices);
    const Indices found =
        joined(joined(part(at, 0, count(batch)), unflatten_index(at.rbegin()[1], sizes(outer))),
               unflatten_index(at.back(), sizes(inner)));
    Indices indices(shape.size());
    int next = 0;
    for (const int axis : joined(joined(batch, outer), inner)) indices[axis] = found[next++];
    return reindex(factor, matrices, indices);
  }

  Tensor from_matrices(const Tensor& matrices, const Shape& result) const {
    const auto positions = [&](const AxisList& axes) {
      return map_each(axes, [&](int axis) { return Expr::index(axis, shape[axis]); });
    };
    return reindex(matrices, result,
                   joined(positions(batch), {flatten_index(positions(rows), sizes(rows)),
                                             flatten_index(positions(columns), sizes(columns))}));
  }

  Shape shape;
  AxisList batch = {};
  AxisList rows = {};
  AxisList columns = {};
};

std::optional<Tensors> as_contraction(const Node& node, const Renaming& renamed) {
  const auto* sum = node.as<Reduce>();
  if (sum == nullptr || sum->op != MapOp::Add || !is_map(node.inputs[0], MapOp::Multiply)) {
    return std::nullopt;
  }
  Tensors factors = Node::of(node.inputs[0]).inputs;
  AxisRoles roles{shape_of(node.inputs[0])};
  for (const int axis : varying_axes(node.types[0].shape)) {
    const bool is_left = factor_varies(factors[0], axis);
    const bool is_right = factor_varies(factors[1], axis);
    AxisList& role = is_left ? roles.rows : roles.columns;
    (is_left == is_right ? roles.batch : role).push_back(axis);
  }
  if (roles.rows.empty() || roles.columns.empty()) return std::nullopt;
  if (roles.rows.back() > roles.columns.back()) {
    std::swap(roles.rows, roles.columns);
    std::swap(factors[0], factors[1]);
  }
  const Tensor product = contract(roles.as_matrices(renamed(factors[0]), roles.rows, sum->axes),
                                  roles.as_matrices(renamed(factors[1]), sum->axes, roles.columns));
  return Tensors{roles.from_matrices(product, node.types[0].shape)};
}

/// Whether the view shows each element of a contraction once, with its matrices transposed.
bool transposes(const Node& view) {
  const Tensor& product = view.inputs[0];
  Shape shape = shape_of(product);
  Indices indices = view.as<Reindex>()->indices;
  std::swap(shape.back(), shape.rbegin()[1]);
  std::swap(indices.back(), indices.rbegin()[1]);
  const Shape& shown = view.types[0].shape;
  return shape.back() != 1 && shape.rbegin()[1] != 1 &&
         element_count(shown) == element_count(shape) &&
         flatten_index(indices, shape) == flatten_index(identity_indices(shown), shown);
}

}  // namespace

Function find_contractions(const Function& function) { return rewrite(function, as_contraction); }

Function orient_contractions(const Function& function) {
  const Uses uses(function);
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const Reindex* view = as_view(node.result());
        if (view == nullptr || !is_plain_contraction(Node::of(node.inputs[0])) ||
            uses.total(node.inputs[0]) > 1 || !transposes(node)) {
          return std::nullopt;
        }
        const Tensors& operands = Node::of(node.inputs[0]).inputs;
        const auto batch = [](const Tensor& x) { return part(shape_of(x), 0, rank_of(x) - 2); };
        if (fixed.contains(operands[1]) || batch(operands[0]) != batch(operands[1])) {
          return std::nullopt;
        }
        const Tensor product = contract(swapaxes(renamed(operands[1]), -1, -2),
                                        swapaxes(renamed(operands[0]), -1, -2));
        Indices indices = view->indices;
        std::swap(indices.back(), indices.rbegin()[1]);
        return Tensors{reindex(product, node.types[0].shape, indices)};
      });
}

}  // namespace plait
