#include "ops/linalg/factorizations.h"

// The checks and the small helpers of plait::linalg, and its functions that factor nothing.

namespace plait {

using namespace ops;

namespace {

void check_matrices(const Tensor& x, std::string_view name) {
  if (rank_of(x) < 2) fail<ArgumentError>("{}: expected matrices, got {}", name, type_of(x));
}

}  // namespace

bool ops::is_large_order(const Expr& order) {
  if (order.constant()) return order.offset() > largest_factored_block;
  // A size that no guard may ask about takes the way that serves all sizes.
  return Assumptions::is_active() && !Assumptions::current().is_for_sole_specialization() &&
         !depends_on_data(order) && !assume_at_least(2 * largest_factored_block, order);
}

Tensor ops::as_matrices(const Tensor& x, std::string_view name) {
  check_matrices(x, name);
  return is_complex(x.dtype()) ? x : widen(as_real_float(x, name));
}

Tensor ops::as_square_matrices(const Tensor& x, std::string_view name) {
  const Tensor matrices = as_matrices(x, name);
  if (!assume_equal(rows_of(x), columns_of(x))) {
    fail<ArgumentError>("{}: expected square matrices, got {}", name, type_of(x));
  }
  return with_shape(matrices, joined(batch_shape(x), {rows_of(x), rows_of(x)}), name, "matrix");
}

Tensor ops::in_precision_of(const Tensor& x, const Tensor& result) {
  return is_half(x.dtype()) && is_float(result.dtype()) ? cast(result, x.dtype()) : result;
}

Tensor ops::identity_like(const Tensor& x) {
  const Expr& order = rows_of(x);
  return broadcast_to(eye(order, order, 0, x.dtype()), joined(batch_shape(x), {order, order}));
}

Tensor ops::diagonal_matrix(const Tensor& x) {
  const Expr& order = shape_of(x).back();
  return where(eye(order, order, 0, DType::Bool), expand_dims(x, -2), 0);
}

Tensor ops::leading_columns_cotangent(const Tensor& unitary, const Tensor& cotangent,
                                      const Expr& wanted) {
  const Expr& all = columns_of(unitary);
  if (all == wanted) return cotangent;
  const Tensor coupling =
      matmul(adjoint(column_range(cotangent, wanted, all)), column_range(unitary, 0, wanted));
  return column_range(cotangent, 0, wanted) - matmul(column_range(unitary, wanted, all), coupling);
}

LinearSystem::LinearSystem(const Tensor& matrix, const Tensor& right_side, std::string_view name)
    : is_vector_(rank_of(right_side) == 1) {
  const Tensors both = promote_inexact({matrix, right_side}, name);
  dtype_ = both[0].dtype();
  a = as_matrices(both[0], name);
  b = as_matrices(is_vector_ ? expand_dims(both[1], -1) : both[1], name);
  const std::optional<Shape> batch = broadcast_shapes(batch_shape(a), batch_shape(b));
  if (!batch || !assume_equal(rows_of(a), rows_of(b))) {
    fail<ArgumentError>("{}: the right side {} does not fit the matrix {}", name,
                        type_of(right_side), type_of(matrix));
  }
  columns_ = columns_of(b);
  b = broadcast_to(b, joined(*batch, {rows_of(a), columns_}));
  if (rank_of(a) == 2 && !batch->empty()) {
    folded_batch_ = batch;
    b = reshape(moveaxis(b, -2, 0), {rows_of(a), element_count(*batch) * columns_});
  } else {
    a = broadcast_to(a, joined(*batch, {rows_of(a), columns_of(a)}));
  }
}

Tensor LinearSystem::result(const Tensor& solution) const {
  Tensor x = solution;
  if (folded_batch_) {
    x = moveaxis(reshape(x, joined(joined({rows_of(x)}, *folded_batch_), {columns_})), 0, -2);
  }
  return cast(is_vector_ ? squeeze(x, -1) : x, dtype_);
}

Tensor linalg::diagonal(const Tensor& x, int64_t offset) {
  check_matrices(x, "diagonal");
  return plait::diagonal(x, offset, -2, -1);
}

Tensor linalg::trace(const Tensor& x, int64_t offset, std::optional<DType> dtype) {
  check_matrices(x, "trace");
  return sum(linalg::diagonal(x, offset), -1, false, dtype);
}

Tensor linalg::cross(const Tensor& left, const Tensor& right, int64_t axis) {
  const Tensors vectors = promote({left, right}, "cross");
  const int rank = std::max(rank_of(left), rank_of(right));
  const int from_end = normalize_axis(axis, rank, "cross") - rank;
  const auto components = [&](const Tensor& x) {
    if (rank_of(x) < -from_end || !assume_equal(shape_of(x).end()[from_end], 3)) {
      fail<ArgumentError>("cross: {} has no 3 elements along axis {}", type_of(x), axis);
    }
    return unstack(widen(x), from_end);
  };
  const Tensors u = components(vectors[0]);
  const Tensors v = components(vectors[1]);
  const Tensors product{u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2],
                        u[0] * v[1] - u[1] * v[0]};
  return cast(stack(product, from_end), vectors[0].dtype());
}

}  // namespace plait
