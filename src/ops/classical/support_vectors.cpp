#include "ops/classical/support_vectors.h"

#include "ops/core/core.h"
#include "plait/control_flow.h"
#include "plait/linear_algebra.h"

namespace plait::ops {
namespace {

/// Spreads [rows, pairs] over [rows, classes, classes], with `mirrored` below a diagonal of zeros.
Tensor as_pair_matrices(const Tensor& values, const Tensor& mirrored, int64_t classes) {
  const Tensor row = positions({classes, classes}, 0);
  const Tensor column = positions({classes, classes}, 1);
  const Tensor low = minimum(row, column);
  const Tensor earlier_pairs = floor_divide(low * (2 * classes - 1 - low), 2);
  const Tensor pair = where(row == column, 0, earlier_pairs + maximum(row, column) - low - 1);
  return where(row < column, take(values, pair, 1),
               where(row > column, take(mirrored, pair, 1), 0));
}

}  // namespace

Tensor SvmKernel::operator()(const Tensor& x, const Tensor& vectors) const {
  if (kind == Kind::Radial) {
    // Expanded into a product, the squares of near points would cancel.
    const Tensor difference = expand_dims(x, 1) - vectors;
    return exp(sum(difference * difference, 2) * -gamma);
  }
  Tensor products = matmul(x, matrix_transpose(vectors));
  if (kind == Kind::Linear) return products;
  const Tensor shifted = products * gamma + offset;
  return kind == Kind::Sigmoid ? tanh(shifted) : pow(shifted, degree);
}

Tensor pairwise_decisions(const Tensor& kernels, const Tensor& coefficients, const Sizes& counts) {
  const int64_t others = std::ssize(counts) - 1;
  const Tensors own_kernels = split(kernels, to_shape(counts), 1);
  const Tensors own_coefficients = split(coefficients, to_shape(counts), 1);
  const Tensor shares = concat(
      map_each(
          sequence(0, count(counts)),
          [&](int n) { return matmul(own_kernels[n], matrix_transpose(own_coefficients[n])); }),
      1);
  std::array<Sizes, 2> places;
  for (int64_t first = 0; first < others; ++first) {
    for (int64_t second = first + 1; second <= others; ++second) {
      places[0].push_back(first * others + second - 1);
      places[1].push_back(second * others + first);
    }
  }
  const auto share = [&](const Sizes& at) { return take(shares, Tensor({std::ssize(at)}, at), 1); };
  return share(places[0]) + share(places[1]);
}

Tensor pairwise_wins(const Tensor& decisions, int64_t classes) {
  const Tensor wins = cast(decisions > 0, DType::Int32);
  return sum(as_pair_matrices(wins, 1 - wins, classes), 2);
}

/// The method minimises p' Q p over probabilities p, by moving one of them at a time.
Tensor couple_probabilities(const Tensor& pairwise, int64_t classes) {
  constexpr int most_sweeps = 100;
  const double tolerance = 0.005 / static_cast<double>(classes);
  const Tensor bounded = clip(pairwise, 1e-7, 1 - 1e-7);
  const Tensor ahead = as_pair_matrices(bounded, 1 - bounded, classes);
  const Tensor behind = matrix_transpose(ahead);
  const Tensor diagonal = sum(behind * behind, 2);
  const Tensor unit = eye(classes, std::nullopt, 0, pairwise.dtype());
  const Tensor form = unit * expand_dims(diagonal, 2) - ahead * behind;

  const auto slopes_at = [&](const Tensor& p) { return sum(form * expand_dims(p, 1), 2); };
  const auto errors = [](const Tensor& p, const Tensor& slopes) {
    return sum(p * slopes, 1, true) - slopes;
  };
  const auto is_unsettled = [&](const Tensor& p) {
    return max(abs(errors(p, slopes_at(p))), 1, true) >= tolerance;
  };
  const Round move_one = [&](const Tensor& chosen, const Tensors& state) -> Tensors {
    const Tensor change = expand_dims(take(errors(state[0], state[1]) / diagonal, chosen, 1), 1);
    return {(state[0] + change * take(unit, chosen, 0)) / (1 + change),
            (state[1] + change * take(form, chosen, 1)) / (1 + change)};
  };
  const auto sweep = [&](const Tensors& p) -> Tensors {
    const Tensor moved = repeat_rounds(classes, {p[0], slopes_at(p[0])}, move_one)[0];
    return {where(is_unsettled(p[0]), moved, p[0])};
  };
  const Tensor even =
      full({shape_of(pairwise)[0], classes}, 1 / static_cast<double>(classes), pairwise.dtype());
  return while_loop([&](const Tensors& p) { return any(is_unsettled(p[0])); }, sweep, {even},
                    most_sweeps)[0];
}

}  // namespace plait::ops
