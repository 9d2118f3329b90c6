#include "graph/traversal.h"
#include "graph/winograd_transform.h"
#include "ops/core/core.h"
#include "passes/passes.h"

// A contraction writes its columns side by side. When a view moves that axis, as the one that shows
// a convolution's result with its channels first does, the work after it is better done with the
// axis still last. So each value gets an inner axis from its operands, and is computed with that
// axis moved to the end, behind a view that moves it back. The views between such values cancel.

namespace plait {
namespace {

using namespace ops;

/// Whether `x` is a view that repeats its source along some axis.
bool is_broadcast(const Tensor& x) {
  return as_view(x) != nullptr && shape_before_broadcast({x}) != shape_of(x);
}

/// Whether neighbours along the last axis are far apart in memory.
bool is_strided(const Tensor& x) {
  const Reindex* view = as_view(x);
  if (view == nullptr || rank_of(x) == 0) return false;
  const Expr offset = flatten_index(view->indices, shape_of(input_of(x)));
  const std::optional<Expr> stride = stride_of(offset, rank_of(x) - 1);
  return stride != 0 && stride != 1;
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

/// The values from which only elementwise work leads to the outputs. Those are row-major, so they
/// may as well be reordered before that work, which may then update a state in place.
TensorSet find_final_values(const Function& function, const Nodes& order) {
  const Uses uses(function);
  TensorSet found;
  const auto is_final = [&](const Node* user) { return found.contains(user->result()); };
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const bool is_elementwise =
        ((*node)->as<Map>() != nullptr && !is_map((*node)->result(), MapOp::Copy)) ||
        (*node)->as<Reindex>() != nullptr || (*node)->as<Concat>() != nullptr;
    if (is_elementwise && std::ranges::all_of(uses.users((*node)->result()), is_final)) {
      found.insert((*node)->result());
    }
  }
  return found;
}

class AxisOrderer {
 public:
  explicit AxisOrderer(const Function& function) : fixed_(independent_of_inputs(function)) {
    const Nodes order = topological_order(function.outputs);
    const TensorSet final_values = find_final_values(function, order);
    right_operands_ = find_right_operands(order);
    for (const Node* node : order) {
      if (final_values.contains(node->result()) || fixed_.contains(node->result())) continue;
      const std::optional<int> axis = find_inner_axis(*node);
      if (axis) inner_axes_.emplace(node->result(), *axis);
    }
  }

  std::optional<Tensors> operator()(const Node& node, const Renaming& renamed) const {
    if (is_map(node.result(), MapOp::Copy)) return without_needless_copy(node, renamed);
    const std::optional<int> axis = inner_axis(node.result());
    if (const Reindex* view = as_view(node.result())) {
      return Tensors{reindex(renamed(node.inputs[0]), node.types[0].shape, view->indices)};
    }
    if (!axis || is_last(node, *axis)) return std::nullopt;
    return Tensors{moveaxis(reordered(node, renamed(node.inputs), *axis), -1, *axis)};
  }

 private:
  std::optional<int> inner_axis(const Tensor& tensor) const {
    const auto found = inner_axes_.find(tensor);
    return found == inner_axes_.end() ? std::nullopt : std::optional(found->second);
  }

  static bool is_last(const Node& node, int axis) {
    const Shape& shape =
        node.as<Reduce>() != nullptr ? shape_of(node.inputs[0]) : node.types[0].shape;
    return element_count(part(shape, axis + 1, count(shape))) == 1;
  }

  std::optional<int> find_inner_axis(const Node& node) const {
    const Shape& shape = node.types[0].shape;
    if (node.as<Contract>() != nullptr || is_winograd_transform(node) || is_library_call(node)) {
      return shape.back() == 1 ? std::nullopt : std::optional(count(shape) - 1);
    }
    if (const auto* view = node.as<Reindex>()) return mover_of_inner_axis(node, view->indices);
    if (const auto* gather = node.as<Gather>()) return mover_of_inner_axis(node, gather->indices);
    const bool keeps_axes = (node.as<Map>() != nullptr && !is_map(node.result(), MapOp::Copy)) ||
                            node.as<Concat>() != nullptr || node.as<Reduce>() != nullptr;
    if (!keeps_axes) return std::nullopt;
    for (const Tensor& operand : node.inputs) {
      const std::optional<int> axis = inner_axis(operand);
      if (axis && shape_of(operand)[*axis] != 1 && !is_broadcast(operand)) return axis;
    }
    return std::nullopt;
  }

  /// The axis of the result that steps along the inner axis of the source.
  std::optional<int> mover_of_inner_axis(const Node& node, const Indices& indices) const {
    const std::optional<int> source_axis = inner_axis(node.inputs[0]);
    if (!source_axis || contains(indexed_axes(node), *source_axis)) return std::nullopt;
    const Expr& index = indices[*source_axis];
    std::vector<int> movers = sequence(0, count(node.types[0].shape));
    std::erase_if(movers, [&](int axis) { return !uses_index(index, axis); });
    const Atom* division = index.atom();
    const bool repeats_each = division != nullptr && division->kind == Atom::Kind::FloorDivide &&
                              division->right.bounds().high <= 2;
    if (!repeats_each) std::erase_if(movers, [&](int axis) { return stride_of(index, axis) != 1; });
    return movers.empty() ? std::nullopt : std::optional(movers.back());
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
    if (!is_strided(source) || fixed_.contains(copy.result())) return Tensors{source};
    if (!right_operands_.contains(copy.result()) || !is_better_transposed(source))
      return std::nullopt;
    const Tensor swapped = swapaxes(source, -1, -2);
    return Tensors{swapaxes(is_strided(swapped) ? stored_copy(swapped) : swapped, -1, -2)};
  }

  const TensorSet fixed_;
  TensorSet right_operands_;
  TensorMap<int> inner_axes_;
};

}  // namespace

Function order_axes(const Function& function) { return rewrite(function, AxisOrderer(function)); }

}  // namespace plait
