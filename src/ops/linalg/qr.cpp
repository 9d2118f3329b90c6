#include "ops/linalg/factorizations.h"

// The QR factorisation by Householder's reflections, with the signs that LAPACK gives.

namespace plait {

using namespace ops;

namespace {

/// (1 - tau v v^H) x, for columns `v`.
Tensor reflected(const Tensor& x, const Tensor& v, const Tensor& tau) {
  return x - tau * v * sum_over(conj(v) * x, {-2});
}

/// Clears a column below the diagonal. Gives the new matrix, and the reflection's v and tau.
Tensors reflect_column(const Tensor& step, const Tensors& state) {
  const Tensor row = positions({rows_of(state[0]), 1}, 0);
  const Tensor here = reshape(step, {1});
  const Tensor column = where(row >= step, take(state[0], here, -1), 0);
  const Tensor first = take(column, here, -2);
  // The squares of the elements themselves might overflow.
  const Tensor largest = max_over(abs(column), {-2});
  const Tensor length = largest * norm_over(abs(column) / where(largest == 0, 1, largest), {-2});
  const Tensor is_clear =
      max_over(abs(where(row == step, column - real(column), column)), {-2}) == 0;
  const Tensor diagonal = where(real(first) >= 0, -length, length);
  const Tensor v = where(row == step, 1, column / where(is_clear, 1, first - diagonal));
  const Tensor tau = where(is_clear, 0, (diagonal - first) / diagonal);
  return {reflected(state[0], v, conj(tau)), v, tau};
}

Tensors reflect_columns(const Tensor& x, bool is_complete) {
  const Expr steps = minimum(rows_of(x), columns_of(x));
  const Expr inner = is_complete ? rows_of(x) : steps;
  const Tensors found = repeat_rounds(steps, {x}, reflect_column);
  const auto apply = [&](const Tensor& number, const Tensors& state) -> Tensors {
    const Tensor step = size_value(steps - 1) - number;
    return {reflected(state[0], take(found[1], step, 0), take(found[2], step, 0))};
  };
  const Tensor start = column_range(identity_like(x), 0, inner);
  return {repeat_rounds(steps, {start}, apply)[0], triu(row_range(found[0], 0, inner))};
}

/// The cotangent of a matrix whose R is square.
Tensor tall_qr_cotangent(const Tensor& q, const Tensor& r, const Tensor& for_q,
                         const Tensor& for_r) {
  const Tensor upper = triu(matmul(for_r, adjoint(r)) - matmul(adjoint(q), for_q));
  const Tensor hermitian = upper + adjoint(upper) - diagonal_matrix(real(linalg::diagonal(upper)));
  return adjoint(triangular_solve(r, adjoint(matmul(q, hermitian) + for_q), /*is_upper=*/true));
}

Tensors qr_cotangents(const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  const Tensor& q = backward.results[0];
  const Tensor& r = backward.results[1];
  const Tensors& given = backward.cotangents;
  const Tensor for_q = Node::is_set(given[0]) ? given[0] : zeros_like(q);
  const Tensor for_r = Node::is_set(given[1]) ? given[1] : zeros_like(r);
  const Expr& m = rows_of(x);
  const Expr& n = columns_of(x);
  if (assume_at_least(m, n)) {
    return {tall_qr_cotangent(column_range(q, 0, n), row_range(r, 0, n),
                              leading_columns_cotangent(q, for_q, n), row_range(for_r, 0, n))};
  }
  // The first columns decide Q, and the others are only multiplied by it.
  const Tensor for_rest = column_range(for_r, m, n);
  const Tensor through_rest = matmul(column_range(x, m, n), adjoint(for_rest));
  const Tensor first =
      tall_qr_cotangent(q, column_range(r, 0, m), for_q + through_rest, column_range(for_r, 0, m));
  return {concat({first, matmul(q, for_rest)}, -1)};
}

Tensors householder_qr(const Tensor& x, bool is_complete) {
  return composite(
      std::string(qr_name), Factorization{.is_complete = is_complete}, {x},
      [&](const Tensors& operands) { return reflect_columns(operands[0], is_complete); }, {},
      qr_cotangents,
      [is_complete](const Tensors& operands, const Tensors& /*all*/) {
        return householder_qr(operands[0], is_complete);
      });
}

}  // namespace

linalg::Qr linalg::qr(const Tensor& x, std::string_view mode) {
  if (mode != "reduced" && mode != "complete") {
    fail<ArgumentError>(R"(qr: mode must be "reduced" or "complete", not {})", quote(mode));
  }
  const Tensor matrices = as_matrices(x, "qr");
  const Expr steps = minimum(rows_of(x), columns_of(x));
  const Expr inner = mode == "complete" ? rows_of(x) : steps;
  const Tensors factors =
      assume_at_least(steps, 1)
          ? householder_qr(matrices, mode == "complete")
          : Tensors{column_range(identity_like(matrices), 0, inner), row_range(matrices, 0, inner)};
  return {in_precision_of(x, factors[0]), in_precision_of(x, factors[1])};
}

}  // namespace plait
