#include "backends/ascend/recipes/places.h"
#include "backends/ascend/recipes/recipes.h"

// Lookups and scatters. CANN gets only positions that are in range and not negative.

namespace plait::ascend {
namespace {

/// The positions are the last operands of a Gather or a Scatter.
Places::Selector selector_of(Writer& writer, const Node& node, const Indices& indices) {
  Places::Selector selector{indices, indexed_axes(node)};
  int position = count(node.inputs) - count(selector.axes);
  for (const int axis : selector.axes) {
    selector.positions.push_back(checked_positions(writer, read(writer, node.inputs[position++]),
                                                   shape_of(node.inputs[0])[axis]));
  }
  return selector;
}

/// The one axis that has positions, if along each other the domain is the tensor's own axis.
std::optional<int> sole_axis(const Node& node, const Indices& indices, const Shape& domain) {
  const std::vector<int> axes = indexed_axes(node);
  const Shape& shape = shape_of(node.inputs[0]);
  if (axes.size() != 1 || shape.size() != domain.size()) return std::nullopt;
  for (int axis = 0; axis < count(shape); ++axis) {
    const bool is_own =
        shape[axis] == domain[axis] && indices[axis] == Expr::index(axis, shape[axis]);
    if (axis != axes[0] && !is_own) return std::nullopt;
  }
  return axes[0];
}

bool takes_rows(const Places& places) {
  return places.positions.size() == 1 && places.view.rank() == 2 && is_float(places.view.dtype);
}

}  // namespace

Results recipes::table_rows(Writer& writer, const Node& node, aclnn::Binary operation) {
  const View table = read(writer, node.inputs[0]);
  const Places places(writer, table, node.types[0].shape,
                      selector_of(writer, node, node.as<Gather>()->indices));
  if (!takes_rows(places) || !places.view.is_dense()) return std::nullopt;
  const View rows = writer.temporary(table.dtype, places.arranged_shape());
  writer.call(operation, places.view, places.positions[0], rows);
  return Views{places.restored(rows)};
}

Results recipes::gathered(Writer& writer, const Node& node, decltype(aclnn::gather) operation) {
  const Indices& indices = node.as<Gather>()->indices;
  const std::optional<int> axis = sole_axis(node, indices, node.types[0].shape);
  if (!axis) return std::nullopt;
  const View source = read(writer, node.inputs[0]);
  return produce(writer, node, operation, source, int64_t{*axis},
                 selector_of(writer, node, indices).positions[0]);
}

Results recipes::indexed(Writer& writer, const Node& node, decltype(aclnn::index) /*operation*/) {
  const View source = read(writer, node.inputs[0]);
  const Places places(writer, source, node.types[0].shape,
                      selector_of(writer, node, node.as<Gather>()->indices));
  return Views{places.read(writer)};
}

Results recipes::assigned_slice(Writer& writer, const Node& node,
                                decltype(aclnn::slice_assign) operation) {
  const Scatter& scatter = *node.as<Scatter>();
  const auto axes = as_slice(scatter.indices, shape_of(node.inputs[1]));
  if (!axes || !scatter.axes.empty() || !scatter.conditions.empty()) return std::nullopt;
  const View result = fresh_copy(writer, read(writer, node.inputs[0]));
  writer.call(operation, result, read(writer, node.inputs[1]),
              map_each(*axes, std::mem_fn(&SliceAxis::start)),
              map_each(*axes, std::mem_fn(&SliceAxis::end)),
              map_each(*axes, std::mem_fn(&SliceAxis::step)), axis_list(sequence(0, count(*axes))));
  return Views{result};
}

Results recipes::summed_rows(Writer& writer, const Node& node,
                             decltype(aclnn::embedding_backward) operation) {
  const Scatter& scatter = *node.as<Scatter>();
  const std::optional<Scalar> base = repeated_constant(node.inputs[0]);
  if (!base || base->integer() != 0 || !scatter.conditions.empty()) return std::nullopt;
  const View result = target(writer, node);
  const View updates = read(writer, node.inputs[1]);
  const Places places(writer, result, updates.sizes, selector_of(writer, node, scatter.indices));
  if (!takes_rows(places) || places.view.sizes != result.sizes || !places.view.is_dense()) {
    return std::nullopt;
  }
  constexpr uint64_t no_padding_row = std::numeric_limits<uint64_t>::max();
  fill_if_empty(writer, result, element_count(updates.sizes), *base);
  writer.call(operation, places.arranged(updates), places.positions[0],
              late<uint64_t>(result.sizes[0]), no_padding_row, /*scales_by_frequency=*/false,
              result);
  return Views{result};
}

Results recipes::scattered(Writer& writer, const Node& node, decltype(aclnn::scatter) operation) {
  const Scatter& scatter = *node.as<Scatter>();
  const Shape& domain = shape_of(node.inputs[1]);
  const std::optional<int> axis = sole_axis(node, scatter.indices, domain);
  if (!axis || !scatter.conditions.empty()) return std::nullopt;
  const View base = read(writer, node.inputs[0]);
  const View result = target(writer, node);
  const Places::Selector selector = selector_of(writer, node, scatter.indices);
  if (!scatter.op) Places(writer, result, domain, selector).require_distinct(writer);
  const int64_t mode = !scatter.op ? 0 : *scatter.op == MapOp::Add ? 1 : 2;
  writer.require_elements({domain[*axis]});
  writer.call(operation, base, int64_t{*axis}, selector.positions[0], read(writer, node.inputs[1]),
              mode, result);
  return Views{result};
}

/// A term that goes nowhere becomes a negative zero, which changes no sum.
Results recipes::put(Writer& writer, const Node& node, decltype(aclnn::index_put) operation) {
  const Scatter& scatter = *node.as<Scatter>();
  const bool has_conditions = !scatter.conditions.empty();
  if (has_conditions && !scatter.op) return std::nullopt;
  const View result = fresh_copy(writer, read(writer, node.inputs[0]));
  View updates = read(writer, node.inputs[1]);
  const Places places(writer, result, updates.sizes, selector_of(writer, node, scatter.indices),
                      /*clamps=*/has_conditions);
  if (!scatter.op) places.require_distinct(writer);
  if (has_conditions) {
    updates = choose(writer, all_hold(writer, scatter.conditions, updates.sizes), updates,
                     like(writer, updates, -0.0));
  }
  writer.call(operation, places.view, places.positions, places.arranged(updates),
              /*accumulates=*/scatter.op.has_value(), /*is_unsafe=*/false);
  return Views{result};
}

// The graph has counted the true elements already. CANN wants room for all.

Results recipes::true_positions(Writer& writer, const Node& node, aclnn::Unary operation) {
  const View mask = read(writer, node.inputs[0]);
  const View room = writer.temporary(DType::Int64, {mask.sizes[0], 1});
  writer.call(operation, mask, room);
  return Views{room.relabelled(node.types[0].shape)};
}

Results recipes::chosen_elements(Writer& writer, const Node& node, aclnn::Binary operation) {
  const Views both = read_all(writer, node.inputs);
  const View room = writer.temporary(both[0].dtype, both[0].sizes);
  writer.call(operation, both[0], both[1], room);
  return Views{room.relabelled(node.types[0].shape)};
}

Results recipes::replaced_elements(Writer& writer, const Node& node, aclnn::Binary operation) {
  const Views all = read_all(writer, node.inputs);
  const View mask = reshaped(writer, all[1], {element_count(all[1].sizes)});
  const View needed = writer.temporary(DType::Int64, {});
  writer.call(aclnn::reduce_sum, mask, Shape{0}, false, needed.dtype, needed);
  writer.require_at_most(needed, all[2].sizes[0], "the mask asks for more elements than there are");
  const View result = fresh_copy(writer, all[0]);
  writer.call(operation, result, all[1], all[2]);
  return Views{result};
}

}  // namespace plait::ascend
