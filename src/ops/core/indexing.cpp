#include <map>

#include "graph/known_values.h"
#include "ops/core/core.h"
#include "ops/core/searching.h"
#include "trace/staging.h"

// The named lookups, scatters and masks. Python's brackets are in subscript.cpp.

namespace plait {

using namespace ops;

namespace {

/// In a model, a single known position that is in range needs no lookup, only a view. Lazy code
/// keeps the lookup, so that one program serves every position.
std::optional<Expr> known_position(const Tensor& indices, const Expr& size) {
  const auto values = known_values(indices);
  if (!values || values->size() != 1 || !Assumptions::is_active()) return std::nullopt;
  const Expr& value = values->front();
  Expr position = assume_at_least(value, 0) ? value : value + size;
  if (!assume_at_least(position, 0) || !assume_at_least(size - 1, position)) return std::nullopt;
  return position;
}

Selection select_along_axis(const Tensor& x, const Tensor& indices, int64_t axis,
                            std::string_view name) {
  const int along = normalize_axis(axis, rank_of(x), name);
  Shape lines = shape_of(x);
  lines[along] = 1;
  const std::optional<Shape> shape = broadcast_shapes(lines, shape_of(indices));
  if (!shape || rank_of(indices) != rank_of(x)) {
    fail<ArgumentError>("{}: the indices {} do not match {} off axis {}", name, type_of(indices),
                        type_of(x), along);
  }
  Indices at = identity_indices(*shape);
  for (int other = 0; other < rank_of(x); ++other) {
    if (other == along || !assume_equal(lines[other], (*shape)[other])) at[other] = 0;
  }
  return {*shape, at, {along}, {broadcast_to(as_int64(indices, name), *shape)}};
}

Selection select_elements(const Tensor& x, const Tensor& indices, int64_t axis,
                          std::string_view name) {
  const int along = normalize_axis(axis, rank_of(x), name);
  bool fits = rank_of(indices) == rank_of(x);
  for (int other = 0; fits && other < rank_of(x); ++other) {
    fits = other == along || assume_at_least(shape_of(x)[other], shape_of(indices)[other]);
  }
  if (!fits) {
    fail<ArgumentError>("{}: indices {} do not lie within {} off axis {}", name, type_of(indices),
                        type_of(x), along);
  }
  Indices at = identity_indices(shape_of(indices));
  at[along] = 0;
  return {shape_of(indices), at, {along}, {as_int64(indices, name)}};
}

Selection select_coordinates(const Tensor& x, const Tensor& indices, int64_t batch_rank,
                             std::string_view name, int least_depth = 1) {
  const int outer = rank_of(indices) - 1;
  const int64_t depth = outer < 0 ? 0 : specialize(shape_of(indices).back());
  bool fits = batch_rank >= 0 && batch_rank <= outer && depth >= least_depth &&
              depth <= rank_of(x) - batch_rank;
  for (int axis = 0; fits && axis < batch_rank; ++axis) {
    fits = assume_equal(shape_of(x)[axis], shape_of(indices)[axis]);
  }
  if (!fits) {
    fail<ArgumentError>("{}: {} holds no coordinates into {} with {} batch axes", name,
                        type_of(indices), type_of(x), batch_rank);
  }
  const int first = static_cast<int>(batch_rank);
  const int last = static_cast<int>(batch_rank + depth);
  const Shape shape = joined(part(shape_of(indices), 0, outer), part(shape_of(x), last));
  check_rank(shape.size());
  const Indices identity = identity_indices(shape);
  const Tensor whole = as_int64(indices, name);
  const Tensors coordinates = map_each(sequence(0, last - first), [&](int coordinate) {
    return reindex(whole, shape, joined(part(identity, 0, outer), {coordinate}));
  });
  const Indices at =
      joined(joined(part(identity, 0, first), Indices(depth)), part(identity, outer, count(shape)));
  return {shape, at, sequence(first, last), coordinates};
}

MapOp scatter_operation(const std::string& mode) {
  static const std::map<std::string, MapOp> operations = {{"add", MapOp::Add},
                                                          {"multiply", MapOp::Multiply},
                                                          {"mean", MapOp::Add},
                                                          {"min", MapOp::Minimum},
                                                          {"max", MapOp::Maximum}};
  const auto found = operations.find(mode);
  if (found == operations.end()) {
    fail<ArgumentError>("put_along_axis: reduce is assign, add, multiply, mean, min or max, not {}",
                        quote(mode));
  }
  return found->second;
}

/// Divides each element of `sums` by the number of its terms. Integers round down.
Tensor average(const Tensor& sums, const Selection& selection, bool include_self) {
  const Tensor own = full(shape_of(sums), include_self ? 1 : 0);
  const Tensor terms = selection.write(own, full(selection.shape, 1), MapOp::Add);
  const Tensor divisor = cast(maximum(terms, size_value(1)), sums.dtype());
  return is_integer(sums.dtype()) ? elementwise(MapOp::FloorDivide, {sums, divisor})
                                  : sums / divisor;
}

Tensor write_reduced(const Tensor& x, const Selection& selection, const Tensor& updates,
                     const std::string& reduce, bool include_self, std::string_view name) {
  if (reduce == "assign") return selection.write(x, updates);
  const MapOp op = scatter_operation(reduce);
  check_reducible(op, x, name);
  const bool is_mean = reduce == "mean";
  const DType wide = is_mean ? summation_type(x.dtype()) : x.dtype();
  Tensor result = cast(x, arithmetic_type(wide));
  if (!include_self) {
    const Tensor neutral =
        op == MapOp::Add ? scalar_like(result, 0) : constant(identity_of(op, result.dtype()));
    result = selection.write(result, full(selection.shape, neutral));
  }
  result = selection.write(result, cast(updates, result.dtype()), op);
  return cast(is_mean ? average(result, selection, include_self) : result, x.dtype());
}

Tensor write_exactly(const Tensor& x, const Selection& selection, const Tensor& updates,
                     const std::string& reduce) {
  check_shape(updates, selection.shape, "scatter", "updates");
  return write_reduced(x, selection, selection.fit(x, updates, "scatter"), reduce, true, "scatter");
}

Tensor mask_for(const Shape& shape, const Tensor& mask, std::string_view name) {
  if (mask.dtype() != DType::Bool) {
    fail<ArgumentError>("{}: the mask must be bool, not {}", name, type_of(mask));
  }
  return broadcast_operand(mask, shape, name);
}

/// Counts the true elements of a vector from 1, and has 0 at the others.
Tensor number_true_elements(const Tensor& mask) {
  return where(mask, cumulative_sum(mask), size_value(0));
}

/// Where the `found` true elements of a vector are.
Tensor true_positions(const Tensor& mask, const Expr& found) {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    // The elements that are false all land in an extra first slot.
    const Tensor slots =
        index_put(zeros({found + 1}, DType::Int64), {number_true_elements(operands[0])},
                  positions(shape_of(mask), 0));
    return {narrow(slots, 0, 1, found)};
  };
  return composite(std::string(true_positions_name), {}, {mask}, definition)[0];
}

/// The operands are a tensor, a mask of its shape, and a vector of replacements.
Tensors replace_in_order(const Tensors& operands) {
  const Tensor& x = operands[0];
  const Tensor& is_replaced = operands[1];
  // The elements that stay look up an extra first slot, which exists even if the source is empty.
  const Tensor slots = pad_axis(operands[2], 0, 1, 0, zeros({}, x.dtype()));
  const Tensor numbers = reshape(number_true_elements(flatten(is_replaced)), shape_of(x));
  return {where(is_replaced, take(slots, numbers, 0), x)};
}

}  // namespace

Tensor Selection::read(const Tensor& x) const {
  return axes.empty() ? reindex(x, shape, indices) : gather(x, indices, axes, positions);
}

Tensor Selection::write(const Tensor& x, const Tensor& values, std::optional<MapOp> op) const {
  if (axes.empty() && shape == shape_of(x) && indices == identity_indices(shape)) {
    return op ? elementwise(*op, {x, values}) : values;
  }
  // No kernel runs for an empty result, so none would notice.
  if (element_count(shape_of(x)) == 0 && !assume_equal(element_count(shape), 0)) {
    fail<ArgumentError>("index: every position is out of range for {}", type_of(x));
  }
  const DType wide = op ? arithmetic_type(x.dtype()) : x.dtype();
  return cast(scatter_into(cast(x, wide), cast(values, wide), {op, indices, axes}, positions),
              x.dtype());
}

Tensor Selection::fit(const Tensor& x, const Operand& values, std::string_view name) const {
  Tensor fitted = to_tensor(values, x.dtype());
  while (rank_of(fitted) > count(shape) && assume_equal(shape_of(fitted)[0], 1)) {
    fitted = squeeze(fitted, 0);
  }
  return broadcast_operand(fitted, shape, name);
}

Tensor ops::gather_elements(const Tensor& x, const Tensor& indices, int64_t axis) {
  return select_elements(x, indices, axis, "gather").read(x);
}

Tensor ops::scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates,
                             int64_t axis, const std::string& reduce) {
  return write_exactly(x, select_elements(x, indices, axis, "scatter"), updates, reduce);
}

Tensor ops::scatter_coordinates(const Tensor& x, const Tensor& indices, const Tensor& updates,
                                const std::string& reduce) {
  return write_exactly(x, select_coordinates(x, indices, 0, "scatter", 0), updates, reduce);
}

Tensor ops::without_wrapping(const Tensor& places, const Expr& size) {
  const Tensor whole = as_int64(places, "index");
  return where(whole < 0, size_value(size), whole);
}

Tensor ops::integers_below(const Tensor& values, const Expr& limit) {
  return take(positions({limit}, 0), without_wrapping(values, limit), 0);
}

Tensor take(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis) {
  if (!axis) return take(flatten(x), indices, 0);
  const int along = normalize_axis(*axis, rank_of(x), "take");
  const Tensor whole = as_int64(indices, "take");
  const Shape& source = shape_of(x);
  const Shape shape =
      joined(joined(part(source, 0, along), shape_of(whole)), part(source, along + 1, rank_of(x)));
  check_rank(shape.size());
  const Indices identity = identity_indices(shape);
  const int after = along + rank_of(whole);
  const std::optional<Expr> known = known_position(whole, source[along]);
  const Indices at = joined(joined(part(identity, 0, along), {known.value_or(0)}),
                            part(identity, after, count(shape)));
  if (known) return reindex(x, shape, at);
  return gather(x, at, {along}, {reindex(whole, shape, part(identity, along, after))});
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  return select_along_axis(x, indices, axis, "take_along_axis").read(x);
}

Tensor gather_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims) {
  return select_coordinates(x, indices, batch_dims, "gather_nd").read(x);
}

Tensor put_along_axis(const Tensor& x, const Tensor& indices, const Operand& values, int64_t axis,
                      const std::string& reduce, bool include_self) {
  const Selection selection = select_along_axis(x, indices, axis, "put_along_axis");
  return write_reduced(x, selection, selection.fit(x, values, "put_along_axis"), reduce,
                       include_self, "put_along_axis");
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, bool overwrite) {
  const Tensor rows = as_int64(indices, "scatter");
  if (overwrite) return index_put(x, {rows}, updates);
  check_reducible(MapOp::Add, x, "scatter");
  return index_put(index_put(x, {rows}, 0), {rows}, updates, true);
}

Tensor scatter_nd_add(const Tensor& x, const Tensor& indices, const Tensor& updates) {
  check_reducible(MapOp::Add, x, "scatter_nd_add");
  const Selection selection = select_coordinates(x, indices, 0, "scatter_nd_add");
  return selection.write(x, selection.fit(x, updates, "scatter_nd_add"), MapOp::Add);
}

Tensors nonzero(const Tensor& x) {
  if (rank_of(x) == 0) fail<ArgumentError>("nonzero: {} has no axis", type_of(x));
  const Tensor mask = flatten(truth_of(x));
  Tensor rest = true_positions(mask, size_from_data(sum(mask)));
  Tensors coordinates(rank_of(x));
  for (int axis = rank_of(x) - 1; axis > 0; --axis) {
    const Tensor size = size_value(shape_of(x)[axis]);
    coordinates[axis] = elementwise(MapOp::Remainder, {rest, size});
    rest = elementwise(MapOp::Divide, {rest, size});
  }
  coordinates[0] = rest;
  return coordinates;
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const Tensor whole = broadcast_together({x, mask}, "masked_select")[0];
  const Tensor is_chosen = flatten(mask_for(shape_of(whole), mask, "masked_select"));
  const Expr found = size_from_data(sum(is_chosen));
  const auto definition = [&](const Tensors& operands) {
    return Tensors{take(operands[0], true_positions(operands[1], found), 0)};
  };
  return composite("masked_select", {}, {flatten(whole), is_chosen}, definition)[0];
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  const Tensor fill = broadcast_operand(to_tensor(value, x.dtype()), shape_of(x), "masked_fill");
  return where(mask_for(shape_of(x), mask, "masked_fill"), fill, x);
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const Tensor is_replaced = mask_for(shape_of(x), mask, "masked_scatter");
  return composite("masked_scatter", {}, {x, is_replaced, flatten(cast(source, x.dtype()))},
                   replace_in_order)[0];
}

Tensor select_input(const Tensors& inputs, const Operand& which) {
  const Tensor chosen = as_int64(which, "select_input");
  if (!assume_equal(element_count(shape_of(chosen)), 1)) {
    fail<ArgumentError>("select_input: expected one index, got {}", type_of(chosen));
  }
  return take(stack(inputs), reshape(chosen, {}), 0);
}

}  // namespace plait
