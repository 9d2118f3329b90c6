#include "ops/linalg/factorizations.h"

// Triangular systems, and the Cholesky factorisation.

namespace plait {

using namespace ops;

namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Each round solves for one row, and takes it out of all others. What that does to the rows that
/// are solved, with elements of the other triangle, is never read.
Tensor substitute_rows(const Tensor& a, const Tensor& b, const Factorization& how) {
  const auto round = [&](const Tensor& number, const Tensors& state) -> Tensors {
    const Tensor step = how.is_upper ? size_value(rows_of(a) - 1) - number : number;
    const Tensor column = take(a, step, -1);
    Tensor row = take(state[0], step, -2);
    if (!how.has_unit_diagonal) row = row / expand_dims(take(column, step, -1), -1);
    return {state[0] - expand_dims(column, -1) * expand_dims(row, -2), row};
  };
  const Tensor rows = repeat_rounds(rows_of(a), {b}, round)[1];
  return moveaxis(how.is_upper ? flip(rows, 0) : rows, 0, -2);
}

Tensors triangular_solve_cotangents(const Factorization& how, const Backward& backward) {
  const Tensor for_b = triangular_solve(adjoint(backward.inputs[0]), backward.cotangents[0],
                                        !how.is_upper, how.has_unit_diagonal);
  if (!backward.wanted[0]) return {{}, for_b};
  const Tensor whole = -matmul(for_b, adjoint(backward.results[0]));
  const int gap = how.has_unit_diagonal ? 1 : 0;
  return {how.is_upper ? triu(whole, gap) : tril(whole, -gap), for_b};
}

/// Each round finds one column of the factor, and takes its outer product out of the matrix.
Tensors factor_columns(const Tensors& operands) {
  const Tensor row = positions({rows_of(operands[0])}, 0);
  const auto round = [&](const Tensor& step, const Tensors& state) -> Tensors {
    const Tensor given = take(state[0], step, -1);
    const Tensor pivot = expand_dims(real(take(given, step, -1)), -1);
    const Tensor root = sqrt(where(pivot > 0, pivot, not_a_number));
    const Tensor column = where(row > step, given / root, where(row == step, root, 0));
    return {state[0] - expand_dims(column, -1) * expand_dims(conj(column), -2), column};
  };
  const Tensor columns = repeat_rounds(rows_of(operands[0]), operands, round)[1];
  return {all_nan_if_failed(moveaxis(columns, 0, -1))};
}

/// As PyTorch's, the cotangent is Hermitian: it is that for a matrix which stays so.
Tensors cholesky_cotangents(const Backward& backward) {
  const Tensor transposed = adjoint(backward.results[0]);
  const Tensor lower = tril(matmul(transposed, backward.cotangents[0]));
  const Tensor mirrored = (lower + adjoint(tril(lower, -1))) * 0.5;
  const Tensor half = triangular_solve(transposed, mirrored, /*is_upper=*/true);
  return {adjoint(triangular_solve(transposed, adjoint(half), /*is_upper=*/true))};
}

Tensor lower_cholesky(const Tensor& x) {
  if (!assume_at_least(rows_of(x), 1)) return x;
  const auto batching = [](const Tensors& operands, const Tensors& /*all*/) -> Tensors {
    return {lower_cholesky(operands[0])};
  };
  return composite(std::string(cholesky_name), Factorization{is_large_order(rows_of(x))}, {x},
                   factor_columns, {}, cholesky_cotangents, batching)[0];
}

}  // namespace

Tensor ops::triangular_solve(const Tensor& a, const Tensor& b, bool is_upper,
                             bool has_unit_diagonal) {
  if (!assume_at_least(rows_of(a), 1)) return b;
  const Factorization how{is_large_order(rows_of(a)), is_upper, has_unit_diagonal};
  const auto definition = [&](const Tensors& operands) -> Tensors {
    return {substitute_rows(operands[0], operands[1], how)};
  };
  const auto batching = [=](const Tensors& operands, const Tensors& all) -> Tensors {
    return {linalg::solve_triangular(operands[0], all[1], !is_upper, has_unit_diagonal)};
  };
  return composite(std::string(triangular_solve_name), how, {a, b}, definition, {},
                   std::bind_front(triangular_solve_cotangents, how), batching)[0];
}

Tensor ops::all_nan_if_failed(const Tensor& factor) {
  const Expr& order = rows_of(factor);
  const Tensor last = column_range(row_range(factor, order - 1, order), order - 1, order);
  return where(isnan(last), last, factor);
}

Tensor linalg::cholesky(const Tensor& x, bool upper) {
  const Tensor matrices = as_square_matrices(x, "cholesky");
  return in_precision_of(
      x, upper ? adjoint(lower_cholesky(adjoint(matrices))) : lower_cholesky(matrices));
}

Tensor linalg::solve_triangular(const Tensor& a, const Tensor& b, bool lower, bool unit_diagonal) {
  const LinearSystem system(a, b, "solve_triangular");
  const Tensor matrix = as_square_matrices(system.a, "solve_triangular");
  return system.result(triangular_solve(matrix, system.b, !lower, unit_diagonal));
}

Tensor linalg::cho_solve(const Tensor& factor, const Tensor& b, bool lower) {
  const LinearSystem system(factor, b, "cho_solve");
  const Tensor given = as_square_matrices(system.a, "cho_solve");
  const Tensor first = lower ? given : adjoint(given);
  const Tensor half = triangular_solve(first, system.b, /*is_upper=*/false);
  return system.result(triangular_solve(adjoint(first), half, /*is_upper=*/true));
}

}  // namespace plait
