#include "ops/linalg/factorizations.h"
#include "plait/control_flow.h"
#include "plait/transforms.h"
#include "plait/types.h"

// The functions of plait::linalg that are made of the factorisations.

namespace plait {

using namespace ops;

namespace {

/// The relative tolerance for each of the matrices `x`, with a last axis of size 1.
Tensor rank_tolerance(const Tensor& x, const std::optional<Operand>& rtol, DType given,
                      std::string_view name) {
  const DType dtype = real_type(x.dtype());
  const double eps = finfo(is_half(given) ? given : dtype).eps;
  const Tensor tolerance = rtol ? to_tensor(*rtol, dtype)
                                : cast(size_value(maximum(rows_of(x), columns_of(x))), dtype) * eps;
  return expand_dims(broadcast_operand(tolerance, batch_shape(x), name), -1);
}

/// A NaN counts, so that it reaches the result.
Tensor is_significant(const Tensor& values, const Tensor& tolerance) {
  const Expr first = minimum(shape_of(values).back(), Expr(1));
  const Tensor largest = sum_over(narrow(values, rank_of(values) - 1, 0, first), {-1});
  return logical_not(values <= largest * tolerance);
}

/// The rule of Golub and Pereyra holds where singular values are equal too.
Tensors pseudoinverse_cotangents(const Backward& backward) {
  const Tensor& a = backward.inputs[0];
  const Tensor& inverse = backward.results[0];
  const Tensor transposed = adjoint(inverse);
  const Tensor given = adjoint(backward.cotangents[0]);
  const Tensor left = matmul(given, matmul(inverse, transposed));
  const Tensor right = matmul(transposed, matmul(inverse, given));
  return {left - matmul(a, matmul(inverse, left)) + right - matmul(matmul(right, inverse), a) -
          matmul(matmul(transposed, backward.cotangents[0]), transposed)};
}

Tensor pseudoinverse(const Tensor& x, const Tensor& tolerance) {
  const auto definition = [](const Tensors& operands) -> Tensors {
    const auto [u, s, vh] = linalg::svd(operands[0], /*full_matrices=*/false);
    const Tensor inverted = where(is_significant(s, operands[1]), 1 / s, 0);
    return {matmul(adjoint(vh) * expand_dims(inverted, -2), adjoint(u))};
  };
  return composite("pinv", {}, {x, tolerance}, definition, {}, pseudoinverse_cotangents)[0];
}

/// The Padé approximant of the exponential, of the degrees that Higham gives for each precision.
struct PadeApproximant {
  explicit PadeApproximant(DType dtype)
      : degree(real_type(dtype) == DType::Float64 ? 13 : 7),
        largest_norm(degree == 13 ? 5.371920351148152 : 3.925724783138660) {}

  Tensor operator()(const Tensor& x) const {
    std::vector<double> coefficients{1};
    for (int k = 1; k <= degree; ++k) {
      coefficients.push_back(coefficients.back() * (degree - k + 1) / (k * (2.0 * degree - k + 1)));
    }
    const Tensor second = matmul(x, x);
    const Tensor fourth = matmul(second, second);
    const Tensor sixth = matmul(fourth, second);
    const auto from = [&](int k) {
      return second * coefficients[k + 2] + fourth * coefficients[k + 4] +
             sixth * coefficients[k + 6];
    };
    const auto every_other = [&](int k) {
      const Tensor low = identity_like(x) * coefficients[k] + from(k);
      return degree == 7 ? low : low + matmul(sixth, from(k + 6));
    };
    const Tensor even = every_other(0);
    const Tensor odd = matmul(x, every_other(1));
    return linalg::solve(even - odd, even + odd);
  }

  int degree;
  double largest_norm;
};

/// `squarings` is a real number for each matrix, with two axes of size 1.
Tensor scaled_exponential(const Tensor& x, const Tensor& squarings) {
  const auto definition = [](const Tensors& operands) -> Tensors {
    const Tensor start = PadeApproximant(operands[0].dtype())(operands[0] * pow(0.5, operands[1]));
    const auto has_more = [](const Tensors& state) { return any(state[1] > 0); };
    const auto square_once = [](const Tensors& state) -> Tensors {
      return {where(state[1] > 0, matmul(state[0], state[0]), state[0]), state[1] - 1};
    };
    return {while_loop(has_more, square_once, {start, operands[1]})[0]};
  };
  // The derivative is a corner of the exponential of a matrix twice as large.
  const auto derivative = [](const Backward& backward) -> Tensors {
    const Tensor a = adjoint(backward.inputs[0]);
    const Tensor blocks =
        concat({concat({a, backward.cotangents[0]}, -1), concat({zeros_like(a), a}, -1)}, -2);
    const Expr& order = rows_of(a);
    const Tensor whole = scaled_exponential(blocks, backward.inputs[1]);
    return {column_range(row_range(whole, 0, order), order, order * 2)};
  };
  return composite("expm", {}, {x, squarings}, definition, {}, derivative)[0];
}

/// The largest of some sums or singular values, which is 0 if there are none, or the smallest.
Tensor extreme_norm(const Tensor& norms, bool is_largest) {
  if (!is_largest) return min(norms, -1);
  return assume_at_least(shape_of(norms).back(), 1) ? max(norms, -1) : sum(norms, -1);
}

Tensor norm_of_order(const Tensor& x, const linalg::NormOrder& ord) {
  if (const auto* name = std::get_if<std::string>(&ord)) {
    if (*name == "fro") return vector_norm(x, {-2, -1});
    if (*name == "nuc") return sum(linalg::svdvals(x), -1);
  } else if (const double order = std::get<double>(ord); std::abs(order) == 2) {
    return extreme_norm(linalg::svdvals(x), order > 0);
  } else if (std::abs(order) == 1 || std::isinf(order)) {
    return extreme_norm(sum(abs(x), std::isinf(order) ? -1 : -2), order > 0);
  }
  throw ArgumentError(R"(matrix_norm: ord must be "fro", "nuc", or 1, 2 or inf with either sign)");
}

}  // namespace

Tensor linalg::pinv(const Tensor& x, const std::optional<Operand>& rtol) {
  const Tensor matrices = as_matrices(x, "pinv");
  return in_precision_of(
      x, pseudoinverse(matrices, rank_tolerance(matrices, rtol, x.dtype(), "pinv")));
}

Tensor linalg::matrix_rank(const Tensor& x, const std::optional<Operand>& rtol) {
  const Tensor matrices = as_matrices(x, "matrix_rank");
  const Tensor tolerance = rank_tolerance(matrices, rtol, x.dtype(), "matrix_rank");
  return count_nonzero(is_significant(svdvals(stop_gradient(matrices)), tolerance), -1);
}

linalg::LeastSquares linalg::lstsq(const Tensor& a, const Tensor& b,
                                   const std::optional<Operand>& rtol) {
  const LinearSystem system(a, b, "lstsq");
  const Tensor tolerance = rank_tolerance(system.a, rtol, a.dtype(), "lstsq");
  const Tensor solution = matmul(pseudoinverse(system.a, tolerance), system.b);
  const Tensor misses = system.result(system.b - matmul(system.a, solution));
  return {system.result(solution), sum(real(misses * conj(misses)), rank_of(b) == 1 ? -1 : -2),
          matrix_rank(a, rtol), svdvals(a)};
}

Tensor linalg::matrix_power(const Tensor& x, int64_t n) {
  const Tensor matrices = as_square_matrices(x, "matrix_power");
  const bool is_exact = n >= 0 && !is_inexact(x.dtype());
  Tensor power = is_exact ? x : n < 0 ? inv(matrices) : matrices;
  std::optional<Tensor> product;
  const auto magnitude = static_cast<uint64_t>(n);
  for (uint64_t bits = n < 0 ? -magnitude : magnitude; bits != 0; bits /= 2) {
    if (bits % 2 == 1) product = product ? matmul(*product, power) : power;
    power = matmul(power, power);
  }
  return in_precision_of(x, product.value_or(identity_like(power)));
}

Tensor linalg::expm(const Tensor& x) {
  const Tensor matrices = as_square_matrices(x, "expm");
  if (!assume_at_least(rows_of(x), 1)) return in_precision_of(x, matrices);
  const Tensor norm = matrix_norm(stop_gradient(matrices), /*keepdims=*/true, 1.0);
  const Tensor needed = ceil(log2(norm / PadeApproximant(matrices.dtype()).largest_norm));
  return in_precision_of(
      x, scaled_exponential(matrices, where(isfinite(needed) & (needed > 0), needed, 0)));
}

Tensor linalg::matrix_norm(const Tensor& x, bool keepdims, const NormOrder& ord) {
  const Tensor norm = in_precision_of(x, norm_of_order(as_matrices(x, "matrix_norm"), ord));
  return keepdims ? expand_dims(norm, {-2, -1}) : norm;
}

}  // namespace plait
