#pragma once

#include "ops/core/core.h"
#include "plait/linalg.h"

// What the functions of plait::linalg share with each other and with the compiler.
//
// The four factorisations that take a fixed number of steps are composites. Their definitions are
// loops with a round for each column, which any device and any export can run, and which a kernel
// unrolls for a small matrix. For a larger one, the CPU calls a routine of the same name instead.

namespace plait::ops {

/// x -> L
constexpr std::string_view cholesky_name = "cholesky";
/// (a, b) -> x, where both have the same batch.
constexpr std::string_view triangular_solve_name = "triangular_solve";
/// x -> (L and U in one matrix, the row of x that each of its rows is for, that order's sign)
constexpr std::string_view lu_name = "lu";
/// x -> (Q, R)
constexpr std::string_view qr_name = "qr";

struct Factorization {
  /// Whether it is worth dividing into blocks, so that most of the work is in matrix products.
  bool is_large = false;
  bool is_upper = false;
  bool has_unit_diagonal = false;
  bool is_complete = false;
};
inline std::string to_string(const Factorization& how) {
  return text("large {}, upper {}, unit {}, complete {}", how.is_large, how.is_upper,
              how.has_unit_diagonal, how.is_complete);
}

/// No block of a factorisation with a known size is larger than this.
constexpr int64_t largest_factored_block = 96;
bool is_large_order(const Expr& order);

void register_factorization_routines();

/// Calls one of the routines of src/ops/linalg/eigen: those above, and "eigh", "eig" and "svd".
/// Given one type of result, the last three compute only the values.
Tensors call_routine(std::string_view name, const Tensors& operands,
                     const std::vector<TensorType>& results, const Factorization& how = {});
bool is_routine(const Extern& call);

/// `x` as float32, float64 or complex matrices. `name` is the function to blame.
Tensor as_matrices(const Tensor& x, std::string_view name);
Tensor as_square_matrices(const Tensor& x, std::string_view name);
/// Rounds a real result to the type of `x`, if that is a half type.
Tensor in_precision_of(const Tensor& x, const Tensor& result);

inline Shape batch_shape(const Tensor& x) { return part(shape_of(x), 0, rank_of(x) - 2); }
inline const Expr& rows_of(const Tensor& x) { return shape_of(x).rbegin()[1]; }
inline const Expr& columns_of(const Tensor& x) { return shape_of(x).back(); }
inline Tensor row_range(const Tensor& x, const Expr& first, const Expr& end) {
  return narrow(x, rank_of(x) - 2, first, end - first);
}
inline Tensor column_range(const Tensor& x, const Expr& first, const Expr& end) {
  return narrow(x, rank_of(x) - 1, first, end - first);
}
/// The conjugate transpose.
inline Tensor adjoint(const Tensor& x) { return conj(matrix_transpose(x)); }
/// An identity matrix for each of the matrices `x`, with as many rows.
Tensor identity_like(const Tensor& x);
/// A matrix with each vector of `x` on its diagonal.
Tensor diagonal_matrix(const Tensor& x);

/// The operands of a solver in one type and with one batch, and `b` as matrices.
struct LinearSystem {
  LinearSystem(const Tensor& matrix, const Tensor& right_side, std::string_view name);
  /// Gives a solution for `b` the form that the right side had.
  Tensor result(const Tensor& solution) const;

  Tensor a;
  Tensor b;

 private:
  DType dtype_;
  bool is_vector_;
  /// Set if one matrix serves a whole batch of right sides, which are then the columns of `b`.
  std::optional<Shape> folded_batch_;
  Expr columns_;
};

Tensor triangular_solve(const Tensor& a, const Tensor& b, bool is_upper,
                        bool has_unit_diagonal = false);

/// A failure reaches the last element of a Cholesky factor. This spreads it to all.
Tensor all_nan_if_failed(const Tensor& factor);

/// Gives the cotangent for the first `wanted` columns of a unitary matrix. The further columns are
/// one of many bases for what those leave, so only the space that they span has a derivative.
Tensor leading_columns_cotangent(const Tensor& unitary, const Tensor& cotangent,
                                 const Expr& wanted);

}  // namespace plait::ops
