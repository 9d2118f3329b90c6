#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/layout/inner_axes.h"
#include "passes/passes.h"

// A contraction writes its columns side by side. When a view moves that axis, as the one that shows
// a convolution's result with its channels first does, the work after it is better done with the
// axis still last. So each value gets an inner axis from its operands, and is computed with that
// axis moved to the end, behind a view that moves it back. The views between such values cancel.

namespace plait {
namespace {

using namespace ops;

/// Whether neighbours along the last axis are far apart in memory.
bool is_strided(const Tensor& x) {
  const Reindex* view = as_view(x);
  if (view == nullptr || rank_of(x) == 0) return false;
  const Expr offset = flatten_index(view->indices, shape_of(input_of(x)));
  const std::optional<Expr> stride = stride_of(offset, rank_of(x) - 1);
  return stride != 0 && stride != 1;
}

/// Whether an index is clamped, reflected or wrapped around.
bool folds(const Expr& index) {
  return std::ranges::any_of(index.terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomPointer& atom) {
      if (atom->kind == Atom::Kind::FloorDivide) return folds(atom->left);
      return !atom->is_variable() && (atom->left.has_indices() || atom->right.has_indices());
    });
  });
}

/// Whether `x` pads its source with elements of that. Finding those for each tap of a convolution
/// would cost more than to store them once.
bool pads_with_itself(const Tensor& x) {
  const Reindex* view = as_view(x);
  return view != nullptr && std::ranges::any_of(view->indices, folds) &&
         estimate(element_count(shape_before_broadcast({x}))) >
             estimate(element_count(shape_of(input_of(x))));
}

/// How far apart the first two elements along `axis` are in memory, as far as that is known.
int64_t first_stride(const Tensor& view, int axis) {
  const Expr offset = flatten_index(as_view(view)->indices, shape_of(input_of(view)));
  Indices at(rank_of(view));
  const Expr first = substitute_indices(offset, at);
  at[axis] = 1;
  return std::abs((substitute_indices(offset, at) - first).offset());
}

/// Packing a right operand transposes whole squares far faster than a copy would, but then a
/// convolution's patches must come in whole squares too.
bool is_better_transposed(const Tensor& view) {
  constexpr int64_t fewest_elements = 1 << 16;
  constexpr int64_t widest_square = 32;
  const Shape& shape = shape_of(view);
  const int last = count(shape) - 1;
  return last > 0 && element_count(shape).constant() >= fewest_elements &&
         modulo(shape[last - 1], widest_square) == 0 &&
         first_stride(view, last - 1) < first_stride(view, last);
}

/// What lies behind the views of each contraction's right operand.
TensorSet find_right_operands(const Nodes& order) {
  TensorSet found;
  for (const Node* node : order) {
    if (node->as<Contract>() == nullptr) continue;
    Tensor operand = node->inputs[1];
    while (as_view(operand) != nullptr) operand = input_of(operand);
    found.insert(operand);
  }
  return found;
}

/// Stores what a view shows in the view's own order, but for its repeats.
Tensor with_own_memory(const Tensor& x) {
  const Shape core = shape_before_broadcast({x});
  return broadcast_to(stored_copy(reindex(x, core, identity_indices(core))), shape_of(x));
}

class AxisOrderer {
 public:
  explicit AxisOrderer(const Function& function)
      : fixed_(independent_of_inputs(function)),
        right_operands_(find_right_operands(topological_order(function.outputs))),
        inner_axes_(function, fixed_) {}

  std::optional<Tensors> operator()(const Node& node, const Renaming& renamed) const {
    if (is_map(node.result(), MapOp::Copy)) return without_needless_copy(node, renamed);
    const std::optional<int> axis = inner_axes_.of(node.result());
    if (const Reindex* view = as_view(node.result())) {
      return Tensors{reindex(renamed(node.inputs[0]), node.types[0].shape, view->indices)};
    }
    if (!axis || is_last(node, *axis)) return std::nullopt;
    return Tensors{moveaxis(reordered(node, renamed(node.inputs), *axis), -1, *axis)};
  }

 private:
  static bool is_last(const Node& node, int axis) {
    const Shape& shape =
        node.as<Reduce>() != nullptr ? shape_of(node.inputs[0]) : node.types[0].shape;
    return element_count(part(shape, axis + 1, count(shape))) == 1;
  }

  /// The node's result, with `axis` last.
  Tensor reordered(const Node& node, Tensors operands, int axis) const {
    Shape shape = node.types[0].shape;
    std::rotate(shape.begin() + axis, shape.begin() + axis + 1, shape.end());
    Indices old = identity_indices(shape);
    std::rotate(old.begin() + axis, old.end() - 1, old.end());
    const auto moved = [&](int other) {
      return other == axis ? count(shape) - 1 : other - (other > axis ? 1 : 0);
    };
    if (const auto* padding = node.as<Reindex>()) {
      return reindex_or(operands[0], shape, substitute_indices(padding->indices, old),
                        substitute_indices(padding->conditions, old), operands[1]);
    }
    for (int n = node.as<Gather>() != nullptr ? 1 : 0; n < count(operands); ++n) {
      operands[n] = moveaxis(operands[n], axis, -1);
      // An operand that is reused, such as a depthwise filter, is worth transposing once.
      const bool is_reused = fixed_.contains(node.inputs[n]) || is_broadcast(operands[n]);
      if (is_reused && is_strided(operands[n])) operands[n] = with_own_memory(operands[n]);
    }
    if (const auto* lookup = node.as<Gather>()) {
      return gather(operands[0], substitute_indices(lookup->indices, old), lookup->axes,
                    part(operands, 1, count(operands)));
    }
    if (const auto* concat = node.as<Concat>()) return concat_pieces(operands, moved(concat->axis));
    if (const auto* reduction = node.as<Reduce>()) {
      return reduce(reduction->op, operands[0], map_each(reduction->axes, moved));
    }
    return map(*node.as<Map>(), operands, node.types[0].dtype);
  }

  /// A value may already lie as its copy would, and a weight will be packed anyway.
  std::optional<Tensors> without_needless_copy(const Node& copy, const Renaming& renamed) const {
    const Tensor source = renamed(copy.inputs[0]);
    if (fixed_.contains(copy.result()) || (!is_strided(source) && !pads_with_itself(source))) {
      return Tensors{source};
    }
    if (!right_operands_.contains(copy.result()) || !is_better_transposed(source))
      return std::nullopt;
    const Tensor swapped = swapaxes(source, -1, -2);
    return Tensors{swapaxes(is_strided(swapped) ? stored_copy(swapped) : swapped, -1, -2)};
  }

  const TensorSet fixed_;
  const TensorSet right_operands_;
  const InnerAxes inner_axes_;
};

}  // namespace

Function order_axes(const Function& function) {
  const Function ungrouped = ungroup_channels(function);
  return rewrite(ungrouped, AxisOrderer(ungrouped));
}

}  // namespace plait
