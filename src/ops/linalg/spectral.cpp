#include "ops/linalg/factorizations.h"

// Eigenvalues and singular values. They take iterations, so every device has the CPU compute them.
// Where two values are equal, their vectors have no derivative, and the rules divide by zero.

namespace plait {

using namespace ops;

namespace {

enum class Spectrum : uint8_t { Hermitian, General, Singular };
enum class Vectors : uint8_t { None, Reduced, Complete };

struct Decomposition {
  Spectrum spectrum;
  Vectors vectors;
};
std::string to_string(const Decomposition& how) {
  return text("{}", static_cast<int>(how.vectors));
}

/// Gives the values, and then any vectors.
Tensors decompose_matrices(const Tensor& x, Decomposition how);

/// Divides element (i, j) by values[j] - values[i], and clears the diagonal.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  const Tensor is_diagonal = eye(rows_of(x), rows_of(x), 0, DType::Bool);
  const Tensor gaps = expand_dims(values, -2) - expand_dims(values, -1);
  return where(is_diagonal, 0, x / where(is_diagonal, 1, gaps));
}

/// Twice the part of `x` that changes its sign with the conjugate transpose.
Tensor skew(const Tensor& x) { return x - adjoint(x); }

Tensor hermitian_cotangent(const Tensors& results, const Tensors& given) {
  const Tensor& vectors = results[1];
  Tensor inner = diagonal_matrix(given[0]);
  if (Node::is_set(given[1])) {
    inner = inner + over_gaps(skew(matmul(adjoint(vectors), given[1])) * 0.5, results[0]);
  }
  return matmul(matmul(vectors, inner), adjoint(vectors));
}

Tensor general_cotangent(const Tensors& results, const Tensors& given) {
  const Tensor transposed = adjoint(results[1]);
  Tensor inner = diagonal_matrix(given[0]);
  if (Node::is_set(given[1])) {
    const Tensor along = matmul(transposed, given[1]);
    // The vectors keep their length, so what would change that does not count.
    const Tensor stretch = expand_dims(real(linalg::diagonal(along)), -2);
    inner = inner + over_gaps(along - matmul(transposed, results[1] * stretch), conj(results[0]));
  }
  return linalg::solve(transposed, matmul(inner, transposed));
}

Tensor singular_cotangent(const Tensors& results, const Tensors& given) {
  const Tensor& values = results[0];
  const Expr& size = shape_of(values).back();
  const Tensor u = column_range(results[1], 0, size);
  const Tensor v = column_range(adjoint(results[2]), 0, size);
  const Tensor across = expand_dims(values, -2);
  // What turning one side's vectors adds, as if that side were the left one.
  const auto through = [&](const Tensor& own, const Tensor& whole, const Tensor& cotangent,
                           bool takes_phase) {
    const Tensor for_own = leading_columns_cotangent(whole, cotangent, size);
    const Tensor along = matmul(adjoint(own), for_own);
    Tensor inner = over_gaps(skew(along), square(values)) * across;
    if (takes_phase) inner = inner + diagonal_matrix(linalg::diagonal(skew(along)) / (values * 2));
    Tensor within = matmul(own, inner);
    if (assume_at_least(size, rows_of(own))) return within;
    return within + (for_own - matmul(own, along)) / across;
  };
  Tensor left = u * expand_dims(given[0], -2);
  if (Node::is_set(given[1])) left = left + through(u, results[1], given[1], is_complex(u.dtype()));
  Tensor total = matmul(left, adjoint(v));
  if (!Node::is_set(given[2])) return total;
  return total + matmul(u, adjoint(through(v, adjoint(results[2]), adjoint(given[2]), false)));
}

Tensors spectral_cotangents(Decomposition how, const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  const Tensors results = how.vectors != Vectors::None
                              ? backward.results
                              : decompose_matrices(x, {how.spectrum, Vectors::Reduced});
  Tensors given = backward.cotangents;
  given.resize(results.size());
  if (!Node::is_set(given[0])) given[0] = zeros_like(results[0]);
  const auto rule = how.spectrum == Spectrum::Hermitian ? hermitian_cotangent
                    : how.spectrum == Spectrum::General ? general_cotangent
                                                        : singular_cotangent;
  return {cast(rule(results, given), x.dtype())};
}

Tensors decompose_matrices(const Tensor& x, Decomposition how) {
  const Expr& m = rows_of(x);
  const Expr& n = columns_of(x);
  const Expr size = minimum(m, n);
  const DType real = real_type(x.dtype());
  const bool is_general = how.spectrum == Spectrum::General;
  const DType dtype = is_general ? complex_type(real) : x.dtype();
  const bool is_complete = how.vectors == Vectors::Complete;
  const Shape batch = batch_shape(x);
  std::vector<TensorType> types{{is_general ? dtype : real, joined(batch, {size})}};
  if (how.vectors != Vectors::None) {
    types.push_back({dtype, joined(batch, {m, is_complete ? m : size})});
    if (how.spectrum == Spectrum::Singular) {
      types.push_back({dtype, joined(batch, {is_complete ? n : size, n})});
    }
  }
  const char* name = std::array{"eigh", "eig", "svd"}[static_cast<int>(how.spectrum)];
  return composite(
      name, how, {x},
      [&](const Tensors& operands) {
        return call_routine(name, operands, types, {.is_complete = is_complete});
      },
      {}, std::bind_front(spectral_cotangents, how),
      [how](const Tensors& operands, const Tensors& /*all*/) {
        return decompose_matrices(operands[0], how);
      });
}

Tensors spectrum_of(const Tensor& x, Decomposition how, std::string_view name) {
  const Tensor matrices =
      how.spectrum == Spectrum::Singular ? as_matrices(x, name) : as_square_matrices(x, name);
  return map_each(decompose_matrices(matrices, how), std::bind_front(in_precision_of, x));
}

}  // namespace

linalg::Eig linalg::eigh(const Tensor& x) {
  const Tensors found = spectrum_of(x, {Spectrum::Hermitian, Vectors::Reduced}, "eigh");
  return {found[0], found[1]};
}

Tensor linalg::eigvalsh(const Tensor& x) {
  return spectrum_of(x, {Spectrum::Hermitian, Vectors::None}, "eigvalsh")[0];
}

linalg::Eig linalg::eig(const Tensor& x) {
  const Tensors found = spectrum_of(x, {Spectrum::General, Vectors::Reduced}, "eig");
  return {found[0], found[1]};
}

Tensor linalg::eigvals(const Tensor& x) {
  return spectrum_of(x, {Spectrum::General, Vectors::None}, "eigvals")[0];
}

linalg::Svd linalg::svd(const Tensor& x, bool full_matrices) {
  const Tensors found = spectrum_of(
      x, {Spectrum::Singular, full_matrices ? Vectors::Complete : Vectors::Reduced}, "svd");
  return {found[1], found[0], found[2]};
}

Tensor linalg::svdvals(const Tensor& x) {
  return spectrum_of(x, {Spectrum::Singular, Vectors::None}, "svdvals")[0];
}

}  // namespace plait
