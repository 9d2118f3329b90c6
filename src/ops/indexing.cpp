#include "ops/indexing.h"

#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/known_values.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace plait::ops {
namespace {

Tensor as_positions(const Tensor& positions) {
  if (!is_signed_integer(positions.dtype())) {
    fail<ArgumentError>("gather: indices must be signed integers, not {}", type_of(positions));
  }
  return cast(positions, DType::Int64);
}

/// A single known position that is in range needs no lookup, only a view.
std::optional<Expr> known_position(const Tensor& positions, const Expr& size) {
  const auto values = known_values(positions);
  if (!values || values->size() != 1) return std::nullopt;
  const Expr& value = values->front();
  Expr position = assume_at_least(value, 0) ? value : value + size;
  if (!assume_at_least(position, 0) || !assume_at_least(size - 1, position)) return std::nullopt;
  return position;
}

}  // namespace

Tensor take(const Tensor& x, const Tensor& positions, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "gather");
  const Tensor where = as_positions(positions);
  const Shape& source = shape_of(x);
  const Shape shape =
      joined(joined(part(source, 0, along), shape_of(where)), part(source, along + 1, rank_of(x)));
  const Indices identity = identity_indices(shape);
  const int after = along + rank_of(where);
  const std::optional<Expr> known = known_position(where, source[along]);
  const Indices indices = joined(joined(part(identity, 0, along), {known.value_or(0)}),
                                 part(identity, after, count(shape)));
  if (known) return reindex(x, shape, indices);
  return gather(x, indices, {along}, {reindex(where, shape, part(identity, along, after))});
}

Tensor take_along_axis(const Tensor& x, const Tensor& positions, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "gather");
  bool fits = rank_of(positions) == rank_of(x);
  for (int other = 0; fits && other < rank_of(x); ++other) {
    fits = other == along || assume_at_least(shape_of(x)[other], shape_of(positions)[other]);
  }
  if (!fits) {
    fail<ArgumentError>("gather: indices {} do not lie within {} off axis {}", type_of(positions),
                        type_of(x), along);
  }
  Indices indices = identity_indices(shape_of(positions));
  indices[along] = 0;
  return gather(x, indices, {along}, {as_positions(positions)});
}

Tensor take_coordinates(const Tensor& x, const Tensor& positions, int64_t batch_rank) {
  const int outer = rank_of(positions) - 1;
  const int64_t depth = outer < 0 ? 0 : specialize(shape_of(positions).back());
  bool fits =
      batch_rank >= 0 && batch_rank <= outer && depth >= 1 && batch_rank + depth <= rank_of(x);
  for (int axis = 0; fits && axis < batch_rank; ++axis) {
    fits = assume_equal(shape_of(x)[axis], shape_of(positions)[axis]);
  }
  if (!fits) {
    fail<ArgumentError>("gather: {} holds no coordinates into {} with {} batch axes",
                        type_of(positions), type_of(x), batch_rank);
  }
  const int first = static_cast<int>(batch_rank);
  const int last = static_cast<int>(batch_rank + depth);
  const Shape shape =
      joined(part(shape_of(positions), 0, outer), part(shape_of(x), last, rank_of(x)));
  const Indices identity = identity_indices(shape);
  const Tensor where = as_positions(positions);
  const Tensors coordinates = map_each(sequence(0, last - first), [&](int coordinate) {
    return reindex(where, shape, joined(part(identity, 0, outer), {coordinate}));
  });
  const Indices indices =
      joined(joined(part(identity, 0, first), Indices(depth)), part(identity, outer, count(shape)));
  return gather(x, indices, sequence(first, last), coordinates);
}

}  // namespace plait::ops
