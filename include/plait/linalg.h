#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "plait/linear_algebra.h"

// The array API standard's linear algebra, and a few of SciPy's functions. Each works on the
// matrices in the last two axes, real or complex, and is differentiable to any order.
//
// No value is an error. A matrix that is singular, or not positive definite where it must be, gives
// infinities or NaNs, and leaves the other matrices of a batch alone.

namespace plait::linalg {

/// The triangular L with x = L L^H, or with `upper` the U with x = U^H U. It reads only that
/// triangle of x, and is all NaN unless x is positive definite.
PLAIT_API Tensor cholesky(const Tensor& x, bool upper = false);

/// The x with a x = b. `b` is one vector, or else matrices, whose batch broadcasts with that of
/// `a`.
PLAIT_API Tensor solve(const Tensor& a, const Tensor& b);
/// As `solve`, for an `a` of which only one triangle is read.
PLAIT_API Tensor solve_triangular(const Tensor& a, const Tensor& b, bool lower = false,
                                  bool unit_diagonal = false);
/// As `solve`, for the matrix that has this Cholesky factor.
PLAIT_API Tensor cho_solve(const Tensor& factor, const Tensor& b, bool lower = true);
PLAIT_API Tensor inv(const Tensor& x);
PLAIT_API Tensor det(const Tensor& x);

struct Slogdet {
  /// The determinant over its absolute value, or 0.
  Tensor sign;
  Tensor logabsdet;
};
PLAIT_API Slogdet slogdet(const Tensor& x);

struct Lu {
  Tensor p;
  Tensor l;
  Tensor u;
};
/// A square matrix as P L U, where P permutes the rows and L has ones on its diagonal.
PLAIT_API Lu lu(const Tensor& x);

struct Qr {
  Tensor q;
  Tensor r;
};
/// With the mode "complete", Q is square. With "reduced", R has no more rows than columns.
PLAIT_API Qr qr(const Tensor& x, std::string_view mode = "reduced");

struct Eig {
  Tensor eigenvalues;
  /// One of length 1 in each column.
  Tensor eigenvectors;
};
/// For a Hermitian matrix, of which they read the lower triangle. The eigenvalues ascend.
PLAIT_API Eig eigh(const Tensor& x);
PLAIT_API Tensor eigvalsh(const Tensor& x);
/// For any square matrix. The results are complex, and in no particular order.
PLAIT_API Eig eig(const Tensor& x);
PLAIT_API Tensor eigvals(const Tensor& x);

struct Svd {
  Tensor u;
  /// The singular values descend.
  Tensor s;
  Tensor vh;
};
PLAIT_API Svd svd(const Tensor& x, bool full_matrices = true);
PLAIT_API Tensor svdvals(const Tensor& x);

/// The next three take a singular value for zero if it is at most `rtol` times the largest. By
/// default that is the type's epsilon times the larger of the matrix's two sizes.
PLAIT_API Tensor pinv(const Tensor& x, const std::optional<Operand>& rtol = {});
PLAIT_API Tensor matrix_rank(const Tensor& x, const std::optional<Operand>& rtol = {});

struct LeastSquares {
  /// The shortest x for which a x is nearest to b.
  Tensor solution;
  /// The squared distance between the two, for each column of b.
  Tensor residuals;
  Tensor rank;
  Tensor singular_values;
};
PLAIT_API LeastSquares lstsq(const Tensor& a, const Tensor& b,
                             const std::optional<Operand>& rtol = {});

PLAIT_API Tensor matrix_power(const Tensor& x, int64_t n);
/// The matrix exponential.
PLAIT_API Tensor expm(const Tensor& x);

/// `ord` is "fro", "nuc", or 1, 2 or infinity with either sign.
using NormOrder = std::variant<double, std::string>;
PLAIT_API Tensor matrix_norm(const Tensor& x, bool keepdims = false, const NormOrder& ord = "fro");

/// The elements `offset` places above the main diagonal, and their sum.
PLAIT_API Tensor diagonal(const Tensor& x, int64_t offset = 0);
PLAIT_API Tensor trace(const Tensor& x, int64_t offset = 0, std::optional<DType> dtype = {});

/// The cross products of the vectors of three elements along `axis`.
PLAIT_API Tensor cross(const Tensor& left, const Tensor& right, int64_t axis = -1);

}  // namespace plait::linalg
