#include "ops/linalg/factorizations.h"
#include "plait/transforms.h"
#include "plait/types.h"

// What rests on Gaussian elimination with partial pivoting. The elimination itself has no
// derivative. Each operator takes the matrix beside its factors, and its rule is in terms of that.

namespace plait {

using namespace ops;

namespace {

Tensors eliminate_columns(const Tensors& operands) {
  const Tensor& x = operands[0];
  const Tensor number = positions({rows_of(x)}, 0);
  const Tensor row = expand_dims(number, -1);
  const auto round = [&](const Tensor& step, const Tensors& state) -> Tensors {
    const Tensor here = reshape(step, {1});
    const Tensor best = argmax_over(where(row < step, -1, abs(take(state[0], here, -1))), -2);
    const auto swapped = [&](const Tensor& rows) {
      return where(row == step, take_along_axis(rows, best, -2),
                   where(row == best, take(rows, here, -2), rows));
    };
    const Tensor matrix = swapped(state[0]);
    const Tensor pivot_row = take(matrix, here, -2);
    const Tensor pivot = take(pivot_row, here, -1);
    const Tensor factor = take(matrix, here, -1) / where(pivot == 0, 1, pivot);
    const Tensor below =
        where(number == step, factor, where(number > step, matrix - factor * pivot_row, matrix));
    return {where(row > step, below, matrix), swapped(state[1]),
            where(best == step, state[2], -state[2])};
  };
  const Shape batch = batch_shape(x);
  const Tensors initial{x, broadcast_to(row, joined(batch, shape_of(row))),
                        ones(joined(batch, {1, 1}), real_type(x.dtype()))};
  const Tensors last = repeat_rounds(rows_of(x), initial, round);
  return {last[0], squeeze(last[1], -1), reshape(last[2], batch)};
}

Tensors factor_with_pivots(const Tensor& x) {
  return composite(
      std::string(lu_name), Factorization(), {x}, eliminate_columns, {},
      [](const Backward& /*backward*/) { return Tensors(); },
      [](const Tensors& operands, const Tensors& /*all*/) {
        return factor_with_pivots(operands[0]);
      });
}

struct Transposition {
  bool is_adjoint;
};
std::string to_string(const Transposition& how) { return how.is_adjoint ? "adjoint" : ""; }

/// A matrix with its factors.
struct Factored {
  static Factored of(const Tensor& x) {
    const Tensors factors = factor_with_pivots(stop_gradient(x));
    return {x, factors[0], factors[1], factors[2]};
  }
  static Factored among(const Tensors& all) { return {all[0], all[1], all[2], all[3]}; }
  Tensors all() const { return {matrix, lu, order, sign}; }

  Tensor permutation() const {
    const Tensor row = expand_dims(positions({rows_of(lu)}, 0), -1);
    return cast(row == expand_dims(order, -2), real_type(lu.dtype()));
  }

  /// Gives L and U.
  Tensors triangles() const {
    const auto definition = [](const Tensors& operands) -> Tensors {
      return {tril(operands[1], -1) + identity_like(operands[1]), triu(operands[1])};
    };
    const auto derivative = [](const Backward& backward) -> Tensors {
      const auto given = [&](int n) {
        const Tensor& cotangent = backward.cotangents[n];
        return Node::is_set(cotangent) ? cotangent : zeros_like(backward.results[n]);
      };
      const Tensor lower = adjoint(backward.results[0]);
      const Tensor& upper = backward.results[1];
      const Tensor inner =
          tril(matmul(lower, given(0)), -1) + triu(matmul(given(1), adjoint(upper)));
      const Tensor half = triangular_solve(lower, inner, /*is_upper=*/true, true);
      const Tensor mixed = adjoint(triangular_solve(upper, adjoint(half), /*is_upper=*/true));
      return {among(backward.inputs).in_given_order(mixed)};
    };
    return composite("lu_triangles", {}, all(), definition, {}, derivative);
  }

  /// Moves each row from its place in the factors to its place in the matrix.
  Tensor in_given_order(const Tensor& x) const {
    return put_along_axis(zeros_like(x), expand_dims(order, -1), x, -2);
  }

  Tensor substitute(const Tensor& b, bool is_adjoint) const {
    if (!is_adjoint) {
      const Tensor rows = expand_dims(order, -1);
      const Tensor half = triangular_solve(lu, take_along_axis(b, rows, -2), false, true);
      return triangular_solve(lu, half, /*is_upper=*/true);
    }
    const Tensor half = triangular_solve(adjoint(lu), b, /*is_upper=*/false);
    return in_given_order(triangular_solve(adjoint(lu), half, true, true));
  }

  /// Solves with the matrix, or with its conjugate transpose.
  Tensor solve(const Tensor& b, bool is_adjoint = false) const {
    const auto definition = [&](const Tensors& operands) -> Tensors {
      return {among(operands).substitute(operands.back(), is_adjoint)};
    };
    const auto derivative = [is_adjoint](const Backward& backward) -> Tensors {
      const Tensor& x = backward.results[0];
      const Tensor for_b = among(backward.inputs).solve(backward.cotangents[0], !is_adjoint);
      const Tensor product = is_adjoint ? matmul(x, adjoint(for_b)) : matmul(for_b, adjoint(x));
      return {-product, {}, {}, {}, for_b};
    };
    return composite("lu_solve", Transposition{is_adjoint}, joined(all(), {b}), definition, {},
                     derivative)[0];
  }

  Tensor inverse_adjoint() const { return solve(identity_like(matrix), /*is_adjoint=*/true); }

  /// The factors of a matrix that is within rounding of this one, and is not singular.
  Factored without_zero_pivots() const {
    const Tensor largest = max_over(abs(lu), {-2, -1});
    const Tensor tiny = where(largest == 0, 1, largest) * finfo(lu.dtype()).eps;
    const Tensor is_pivot = eye(rows_of(lu), rows_of(lu), 0, DType::Bool);
    return {matrix, where(is_pivot & (lu == 0), tiny, lu), order, sign};
  }

  /// The cofactors are polynomials of the elements, so a nearby matrix gives those of a singular
  /// one.
  Tensor determinant() const {
    const auto definition = [](const Tensors& operands) -> Tensors {
      // In float64, the product does not overflow on the way to a result that fits.
      const Tensor pivots = linalg::diagonal(operands[1]);
      const DType wide = is_complex(pivots.dtype()) ? DType::Complex128 : DType::Float64;
      return {cast(prod(cast(pivots, wide), -1), pivots.dtype()) * operands[3]};
    };
    const auto derivative = [](const Backward& backward) -> Tensors {
      const Factored near = among(backward.inputs).without_zero_pivots();
      const Tensor scale = backward.cotangents[0] * conj(near.determinant());
      return {expand_dims(scale, {-2, -1}) * near.inverse_adjoint()};
    };
    return composite("lu_determinant", {}, all(), definition, {}, derivative)[0];
  }

  Tensors log_determinant() const {
    const auto definition = [](const Tensors& operands) -> Tensors {
      const Tensor pivots = linalg::diagonal(operands[1]);
      // Adding 0 turns the sign of a singular matrix from -0 into 0.
      return {prod(plait::sign(pivots), -1) * operands[3] + 0, sum(log(abs(pivots)), -1)};
    };
    const auto derivative = [](const Backward& backward) -> Tensors {
      const Tensors& given = backward.cotangents;
      Tensor scale = Node::is_set(given[1]) ? given[1] : zeros_like(backward.results[1]);
      if (is_complex(backward.results[0].dtype()) && Node::is_set(given[0])) {
        scale = complex(scale, -imag(conj(given[0]) * backward.results[0]));
      }
      return {expand_dims(scale, {-2, -1}) * among(backward.inputs).inverse_adjoint()};
    };
    return composite("lu_log_determinant", {}, all(), definition, {}, derivative);
  }

  Tensor matrix;
  Tensor lu;
  Tensor order;
  Tensor sign;
};

}  // namespace

linalg::Lu linalg::lu(const Tensor& x) {
  const Tensor matrices = as_square_matrices(x, "lu");
  if (!assume_at_least(rows_of(x), 1)) {
    const Tensor empty = in_precision_of(x, matrices);
    return {real(empty), empty, empty};
  }
  const Factored factored = Factored::of(matrices);
  const Tensors both = factored.triangles();
  return {in_precision_of(x, factored.permutation()), in_precision_of(x, both[0]),
          in_precision_of(x, both[1])};
}

Tensor linalg::solve(const Tensor& a, const Tensor& b) {
  const LinearSystem system(a, b, "solve");
  const Tensor matrix = as_square_matrices(system.a, "solve");
  if (!assume_at_least(rows_of(matrix), 1)) return system.result(system.b);
  return system.result(Factored::of(matrix).solve(system.b));
}

Tensor linalg::inv(const Tensor& x) {
  const Tensor matrices = as_square_matrices(x, "inv");
  return in_precision_of(x, solve(matrices, identity_like(matrices)));
}

Tensor linalg::det(const Tensor& x) {
  const Tensor matrices = as_square_matrices(x, "det");
  return in_precision_of(x, assume_at_least(rows_of(x), 1)
                                ? Factored::of(matrices).determinant()
                                : ones(batch_shape(x), matrices.dtype()));
}

linalg::Slogdet linalg::slogdet(const Tensor& x) {
  const Tensor matrices = as_square_matrices(x, "slogdet");
  const Tensors both = assume_at_least(rows_of(x), 1)
                           ? Factored::of(matrices).log_determinant()
                           : Tensors{ones(batch_shape(x), matrices.dtype()),
                                     zeros(batch_shape(x), real_type(matrices.dtype()))};
  return {in_precision_of(x, both[0]), in_precision_of(x, both[1])};
}

}  // namespace plait
