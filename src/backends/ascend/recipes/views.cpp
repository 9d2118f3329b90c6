#include "backends/ascend/recipes/places.h"
#include "backends/ascend/recipes/recipes.h"
#include "graph/rows.h"
#include "passes/fusion/fusion_planner.h"

namespace plait::ascend {
namespace {

/// A longer chain of views is stored on the way, so that nothing recurses over a graph's depth.
constexpr int longest_view_chain = 4;

/// CANN takes no negative stride, so such axes are read forwards and then flipped.
std::optional<View> with_forward_strides(Writer& writer, View view) {
  std::vector<int> reversed;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (is_nonnegative(view.strides[axis])) continue;
    if (!is_nonnegative(-view.strides[axis])) return std::nullopt;
    view = view.narrowed(axis, view.sizes[axis] - 1, view.sizes[axis]);
    view.strides[axis] = -view.strides[axis];
    reversed.push_back(axis);
  }
  if (reversed.empty()) return view;
  View flipped = writer.temporary(view.dtype, view.sizes);
  writer.call(aclnn::flip, view, axis_list(reversed), flipped);
  return flipped;
}

/// The sizes of a tensor are not negative, though the algebra cannot always tell from their
/// formulas. So the signs are judged axis by axis where that works, before those multiply them.
bool moves_forwards(const Indices& indices, int rank) {
  return std::ranges::all_of(indices, [&](const Expr& index) {
    return std::ranges::all_of(sequence(0, rank), [&](int axis) {
      const std::optional<Expr> step = stride_of(index, axis);
      return step && is_nonnegative(*step);
    });
  });
}

View viewed(Writer& writer, const View& source, const Shape& shape, const Indices& indices) {
  const Indices at = identity_indices(shape);
  const Expr offset = source.offset_at(indices);
  if (source.is_dense() && offset == source.offset + flatten_index(at, shape)) {
    return source.relabelled(shape);
  }
  std::optional<View> view = strided_in_parts(source, offset, at);
  if (view && !moves_forwards(indices, count(shape))) view = with_forward_strides(writer, *view);
  if (!view) return Places(writer, source, shape, {indices}).read(writer);
  return view->sizes == shape ? *view : fresh_copy(writer, *view).relabelled(shape);
}

/// The positions at which all conditions hold, if each of them bounds one axis.
struct Box {
  static std::optional<Box> of(const std::vector<Expr>& conditions, const Shape& shape) {
    Shape start(shape.size());
    Shape end = shape;
    const Indices at = identity_indices(shape);
    for (const Expr& condition : conditions) {
      const auto bounds = [&](int axis) {
        return !(condition - at[axis]).has_indices() || !(condition + at[axis]).has_indices();
      };
      const std::vector<int> axes = varying_axes(shape);
      const auto axis = std::ranges::find_if(axes, bounds);
      if (axis == axes.end()) return std::nullopt;
      if (const Expr rest = condition - at[*axis]; !rest.has_indices()) {
        start[*axis] = maximum(start[*axis], -rest);
      } else {
        end[*axis] = minimum(end[*axis], condition + at[*axis] + 1);
      }
    }
    const auto size = [&](int axis) { return maximum(end[axis] - start[axis], 0); };
    return Box{start, map_each(sequence(0, count(shape)), size)};
  }

  Shape start;
  Shape sizes;
};

View viewed_or(Writer& writer, const View& source, const Shape& shape, const Reindex& view,
               const View& fill) {
  const std::optional<Box> box = Box::of(view.conditions, shape);
  if (!box) {
    const View found = Places(writer, source, shape, {view.indices}, /*clamps=*/true).read(writer);
    return choose(writer, all_hold(writer, view.conditions, shape), found, fill.repeated(shape));
  }
  if (contains(box->sizes, 0)) return fill.repeated(shape);
  Indices within = identity_indices(box->sizes);
  for (int axis = 0; axis < count(shape); ++axis) within[axis] = within[axis] + box->start[axis];
  const View inside = viewed(writer, source, box->sizes, substitute_indices(view.indices, within));
  return padded(writer, inside, box->start, shape, fill);
}

View spelled_out(Writer& writer, const Literal& literal, const TensorType& type) {
  const View list = writer.temporary(type.dtype, {count(literal.values)});
  for (int n = 0; n < count(literal.values); ++n) {
    writer.call(aclnn::fill, list.narrowed(0, n, 1), number(literal.values[n], type.dtype));
  }
  return list.relabelled(type.shape);
}

View read_chain(Writer& writer, const Tensor& tensor, int views_left) {
  const Shape& shape = shape_of(tensor);
  if (!is_read_through(tensor) || views_left == 0) return writer.operand(tensor);
  if (const auto* iota = as<Iota>(tensor)) return tabulate(writer, iota->value, shape);
  if (const auto* list = as<Literal>(tensor)) return spelled_out(writer, *list, type_of(tensor));
  if (as<Constant>(tensor) != nullptr) {
    return writer.constant(array_of(tensor).at(0)).repeated(shape);
  }
  const Reindex& view = *as<Reindex>(tensor);
  const auto source = [&](int position) {
    const Tensor& operand = input_of(tensor, position);
    return read_chain(writer, operand, views_left - (as<Reindex>(operand) != nullptr ? 1 : 0));
  };
  const View whole = source(0);
  if (view.conditions.empty()) return viewed(writer, whole, shape, view.indices);
  return viewed_or(writer, whole, shape, view, reshaped(writer, source(1), {}));
}

/// A view of a tensor in memory, which one of the three plain copies may describe.
const Reindex* plain_view(const Node& node) {
  return is_read_through(node.inputs[0]) ? nullptr : as_view(node.result());
}

}  // namespace

bool is_read_through(const Tensor& tensor) {
  return as<Reindex>(tensor) != nullptr || is_immediate(tensor);
}

View read(Writer& writer, const Tensor& tensor) {
  return read_chain(writer, tensor, longest_view_chain);
}

Views read_all(Writer& writer, const Tensors& tensors) {
  return map_each(tensors, [&](const Tensor& tensor) { return read(writer, tensor); });
}

std::optional<std::vector<SliceAxis>> as_slice(const Indices& indices, const Shape& shape) {
  if (indices.size() != shape.size() || shape.empty()) return std::nullopt;
  const Indices at = identity_indices(shape);
  std::vector<SliceAxis> axes;
  for (int axis = 0; axis < count(shape); ++axis) {
    const Expr step = shape[axis] == 1 ? 1 : stride_of(indices[axis], axis).value_or(0);
    const Expr start = indices[axis] - step * at[axis];
    if (step.constant().value_or(0) < 1 || start.has_indices()) return std::nullopt;
    axes.push_back({start, start + (shape[axis] - 1) * step + 1, step});
  }
  return axes;
}

Results recipes::permuted(Writer& writer, const Node& node, decltype(aclnn::permute) operation) {
  const Reindex* view = plain_view(node);
  const Shape& shape = node.types[0].shape;
  if (view == nullptr || view->indices.size() != shape.size()) return std::nullopt;
  const Indices at = identity_indices(shape);
  std::vector<int> order;
  for (int axis = 0; axis < count(shape); ++axis) {
    const auto is_it = [&](int from) {
      return view->indices[from] == at[axis] && shape_of(node.inputs[0])[from] == shape[axis] &&
             !contains(order, from);
    };
    const std::vector<int> axes = sequence(0, count(shape));
    const auto from = std::ranges::find_if(axes, is_it);
    if (from == axes.end()) return std::nullopt;
    order.push_back(*from);
  }
  if (std::ranges::is_sorted(order)) return std::nullopt;
  return produce(writer, node, operation, read(writer, node.inputs[0]), axis_list(order));
}

Results recipes::expanded(Writer& writer, const Node& node, decltype(aclnn::expand) operation) {
  const Reindex* view = plain_view(node);
  const Shape& shape = node.types[0].shape;
  const Shape& source = shape_of(node.inputs[0]);
  const int added = count(shape) - count(source);
  if (view == nullptr || added < 0 || element_count(source) == element_count(shape)) {
    return std::nullopt;
  }
  for (int axis = 0; axis < count(source); ++axis) {
    if (view->indices[axis] != Expr::index(added + axis, source[axis])) return std::nullopt;
    if (source[axis] != 1 && source[axis] != shape[added + axis]) return std::nullopt;
  }
  return produce(writer, node, operation, read(writer, node.inputs[0]), shape);
}

Results recipes::sliced(Writer& writer, const Node& node, decltype(aclnn::slice) operation) {
  const Reindex* view = plain_view(node);
  const auto axes = view != nullptr ? as_slice(view->indices, node.types[0].shape) : std::nullopt;
  if (!axes || node.types[0] == type_of(node.inputs[0])) return std::nullopt;
  return produce(writer, node, operation, read(writer, node.inputs[0]),
                 map_each(*axes, std::mem_fn(&SliceAxis::start)),
                 map_each(*axes, std::mem_fn(&SliceAxis::end)),
                 axis_list(sequence(0, count(*axes))),
                 map_each(*axes, std::mem_fn(&SliceAxis::step)));
}

Results recipes::reversed(Writer& writer, const Node& node, decltype(aclnn::flip) /*operation*/) {
  const Reindex* view = plain_view(node);
  if (view == nullptr) return std::nullopt;
  const View source = read(writer, node.inputs[0]);
  const std::optional<View> backwards =
      strided(source, source.offset_at(view->indices), identity_indices(node.types[0].shape));
  if (!backwards || moves_forwards(view->indices, backwards->rank())) return std::nullopt;
  const std::optional<View> flipped = with_forward_strides(writer, *backwards);
  return flipped ? Results({*flipped}) : std::nullopt;
}

Results recipes::stored(Writer& writer, const Node& node) {
  return Views{read(writer, node.result())};
}

Results recipes::concatenated(Writer& writer, const Node& node, decltype(aclnn::cat) operation) {
  return produce(writer, node, operation, read_all(writer, node.inputs),
                 int64_t{node.as<Concat>()->axis});
}

Results recipes::stacked(Writer& writer, const Node& node, decltype(aclnn::stack) operation) {
  const int axis = node.as<Concat>()->axis;
  const auto is_thin = [&](const Tensor& piece) { return shape_of(piece)[axis] == 1; };
  if (node.types[0].shape.size() < 2 || !std::ranges::all_of(node.inputs, is_thin)) {
    return std::nullopt;
  }
  const auto layer = [&](const Tensor& piece) { return read(writer, piece).without_axis(axis); };
  return produce(writer, node, operation, map_each(node.inputs, layer), int64_t{axis});
}

Results recipes::split(Writer& writer, const Node& node, decltype(aclnn::split) operation) {
  const int64_t axis = axis_of(node);
  Views pieces = targets(writer, node);
  writer.call(operation, read(writer, node.inputs[0]),
              map_each(pieces, [&](const View& piece) { return piece.sizes[axis]; }), axis, pieces);
  return pieces;
}

}  // namespace plait::ascend
