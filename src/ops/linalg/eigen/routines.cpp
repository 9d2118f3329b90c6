#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>

#include "ops/linalg/factorizations.h"
#include "platform/float_mode.h"
#include "runtime/builtins/externs.h"
#include "runtime/threads/cancellation.h"

// The factorisations that Eigen does, one matrix at a time and always in double precision. Each
// works on a copy, so no result depends on an address or on the thread that computes it.

namespace plait::ops {
namespace {

using Complex = std::complex<double>;
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

constexpr double failure = std::numeric_limits<double>::quiet_NaN();
/// A triangular solve shares its right sides among threads, this many at a time.
constexpr int64_t columns_per_task = 64;

/// Calls `visit` with the elements of a float or complex array, as a typed pointer.
template <class T>
void with_elements(const Array& array, const auto& visit) {
  using Narrow = std::conditional_t<std::same_as<T, Complex>, std::complex<float>, float>;
  if (real_type(array.dtype) == DType::Float32) {
    visit(reinterpret_cast<Narrow*>(array.data()));
  } else {
    visit(reinterpret_cast<T*>(array.data()));
  }
}

/// One position of a routine's batch.
struct Problem {
  /// Reads `width` columns of an operand, from number `first` on.
  template <class T>
  Matrix<T> read(int operand, int64_t first = 0, std::optional<int64_t> width = {}) const {
    const Array& array = inputs[operand];
    const int64_t rows = array.sizes.rbegin()[1];
    const int64_t columns = array.sizes.back();
    Matrix<T> matrix(rows, width.value_or(columns));
    with_elements<T>(array, [&](const auto* elements) {
      for (int64_t row = 0; row < rows; ++row) {
        const auto* line = elements + (position * rows + row) * columns + first;
        for (int64_t column = 0; column < matrix.cols(); ++column)
          matrix(row, column) = line[column];
      }
    });
    return matrix;
  }

  /// Writes a whole result, or for a `first` column a part of it.
  template <class T>
  void write(int result, const Matrix<T>& matrix, std::optional<int64_t> first = {}) const {
    const int64_t columns = first ? outputs[result].sizes.back() : matrix.cols();
    with_elements<T>(outputs[result], [&]<class Element>(Element* elements) {
      for (int64_t row = 0; row < matrix.rows(); ++row) {
        Element* line = elements + (position * matrix.rows() + row) * columns + first.value_or(0);
        for (int64_t column = 0; column < matrix.cols(); ++column) {
          line[column] = static_cast<Element>(matrix(row, column));
        }
      }
    });
  }

  void write_failure() const {
    for (const Array& output : outputs) {
      const int64_t each = output.size() / batch;
      const Scalar value =
          Scalar::from_parts(failure, failure, DType::Complex128).cast(output.dtype);
      for (int64_t n = 0; n < each; ++n) value.store(output.data(), position * each + n);
    }
  }

  bool is_set(const char* attribute) const { return std::get<bool>(attributes.at(attribute)); }
  bool wants_vectors() const { return outputs.size() > 1; }

  std::span<const Array> inputs;
  std::span<const Array> outputs;
  const Attributes& attributes;
  int64_t batch;
  int64_t position;
  /// The first of the right sides that a triangular solve takes.
  int64_t first_column;
};

/// A power of two near the largest element, which keeps squares from overflowing.
template <class T>
double scale_of(const Matrix<T>& matrix) {
  const double largest = matrix.size() > 0 ? matrix.cwiseAbs().maxCoeff() : 0;
  return largest > 0 && std::isfinite(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
}

template <class T>
Matrix<T> divided(Matrix<T> matrix, double scale) {
  for (T& element : std::span(matrix.data(), matrix.size())) element /= scale;
  return matrix;
}

template <class T>
void run_cholesky(const Problem& problem) {
  const Eigen::LLT<Matrix<T>> factor(problem.read<T>(0));
  if (factor.info() != Eigen::Success) return problem.write_failure();
  problem.write<T>(0, factor.matrixL());
}

/// An upper triangle is a lower one with its rows and columns reversed.
template <class T>
void run_triangular_solve(const Problem& problem) {
  const int64_t first = problem.first_column;
  const int64_t width = std::min(columns_per_task, problem.inputs[1].sizes.back() - first);
  Matrix<T> a = problem.read<T>(0);
  Matrix<T> x = problem.read<T>(1, first, width);
  const bool is_upper = problem.is_set("is_upper");
  const auto reverse = [&](Matrix<T>& matrix) {
    if (is_upper) std::reverse(matrix.data(), matrix.data() + matrix.size());
  };
  reverse(a);
  reverse(x);
  if (problem.is_set("has_unit_diagonal")) a.diagonal().setOnes();
  a.template triangularView<Eigen::Lower>().solveInPlace(x);
  reverse(x);
  problem.write(0, x, first);
}

template <class T>
void run_lu(const Problem& problem) {
  const Eigen::PartialPivLU<Matrix<T>> factors(problem.read<T>(0));
  problem.write(0, factors.matrixLU());
  const auto& destinations = factors.permutationP().indices();
  auto* order = reinterpret_cast<int64_t*>(problem.outputs[1].data());
  for (int64_t row = 0; row < destinations.size(); ++row) {
    order[problem.position * destinations.size() + destinations[row]] = row;
  }
  const auto sign = static_cast<double>(factors.permutationP().determinant());
  problem.write<double>(2, Matrix<double>::Constant(1, 1, sign));
}

template <class T>
void run_qr(const Problem& problem) {
  const Matrix<T> x = problem.read<T>(0);
  const double scale = scale_of(x);
  const Eigen::HouseholderQR<Matrix<T>> factors(divided(x, scale));
  const int64_t inner = problem.outputs[0].sizes.back();
  Matrix<T> q = Matrix<T>::Identity(x.rows(), inner);
  factors.householderQ().applyThisOnTheLeft(q);
  const Matrix<T> r = factors.matrixQR().topRows(inner).template triangularView<Eigen::Upper>();
  problem.write(0, q);
  problem.write<T>(1, r * scale);
}

template <class T>
void run_eigh(const Problem& problem) {
  const Matrix<T> x = problem.read<T>(0).template triangularView<Eigen::Lower>();
  if (x.size() == 0) return;
  if (!x.allFinite()) return problem.write_failure();
  const Eigen::SelfAdjointEigenSolver<Matrix<T>> solver(
      x, problem.wants_vectors() ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  if (solver.info() != Eigen::Success) return problem.write_failure();
  problem.write<double>(0, solver.eigenvalues());
  if (problem.wants_vectors()) problem.write(1, solver.eigenvectors());
}

template <class T>
void run_eig(const Problem& problem) {
  using Solver = std::conditional_t<std::same_as<T, Complex>, Eigen::ComplexEigenSolver<Matrix<T>>,
                                    Eigen::EigenSolver<Matrix<T>>>;
  const Matrix<T> x = problem.read<T>(0);
  if (x.size() == 0) return;
  if (!x.allFinite()) return problem.write_failure();
  const double scale = scale_of(x);
  const Solver solver(divided(x, scale), problem.wants_vectors());
  if (solver.info() != Eigen::Success) return problem.write_failure();
  problem.write<Complex>(0, solver.eigenvalues() * scale);
  if (problem.wants_vectors()) problem.write<Complex>(1, solver.eigenvectors());
}

template <class T>
struct SingularTriplets {
  explicit SingularTriplets(const auto& solver)
      : values(solver.singularValues()), u(solver.matrixU()), vh(solver.matrixV().adjoint()) {}

  bool is_decomposition_of(const Matrix<T>& x) const {
    const double tolerance = 1e-14 * static_cast<double>(x.rows() + x.cols());
    const auto is_near = [&](const Matrix<T>& left, const Matrix<T>& right,
                             const Matrix<T>& wanted) {
      const Matrix<T> product = left * right;
      return (product - wanted).norm() <= tolerance * wanted.norm();
    };
    const Matrix<T> identity = Matrix<T>::Identity(values.size(), values.size());
    const Matrix<T> rows = vh.topRows(values.size());
    Matrix<T> columns = u.leftCols(values.size());
    if (!is_near(columns.adjoint(), columns, identity) ||
        !is_near(rows, rows.adjoint(), identity)) {
      return false;
    }
    for (int64_t n = 0; n < values.size(); ++n) columns.col(n) *= values(n);
    return is_near(columns, rows, x);
  }

  Matrix<double> values;
  Matrix<T> u;
  Matrix<T> vh;
};

/// Eigen 3.4.0's method of divide and conquer is wrong for some matrices with many equal singular
/// values. So its result is checked, which takes the vectors, and Jacobi's far slower method steps
/// in.
template <class T>
void run_svd(const Problem& problem) {
  const Matrix<T> given = problem.read<T>(0);
  if (given.size() == 0) {
    for (int n = 1; n < count(problem.outputs); ++n) {
      const Sizes& sizes = problem.outputs[n].sizes;
      problem.write<T>(n, Matrix<T>::Identity(sizes.rbegin()[1], sizes.back()));
    }
    return;
  }
  if (!given.allFinite()) return problem.write_failure();
  const double scale = scale_of(given);
  const Matrix<T> x = divided(given, scale);
  const unsigned wanted = problem.is_set("is_complete") ? Eigen::ComputeFullU | Eigen::ComputeFullV
                                                        : Eigen::ComputeThinU | Eigen::ComputeThinV;
  SingularTriplets<T> found = [&] {
    // It also reads out of bounds where a matrix of low rank leaves it subnormal numbers.
    const FlushedSubnormals flushed;
    return SingularTriplets<T>{Eigen::BDCSVD<Matrix<T>>(x, wanted)};
  }();
  if (!found.is_decomposition_of(x))
    found = SingularTriplets<T>{Eigen::JacobiSVD<Matrix<T>>(x, wanted)};
  problem.write<double>(0, found.values * scale);
  if (!problem.wants_vectors()) return;
  problem.write(1, found.u);
  problem.write(2, found.vh);
}

using Routine = void (*)(const Problem&);

std::string routine_name(std::string_view name) { return text("plait.linalg.{}", name); }

void register_routine(std::string_view name, Routine real, Routine complex) {
  const auto run = [=](std::span<const Array> inputs, std::span<const Array> outputs,
                       const Attributes& attributes) {
    const Sizes& sizes = inputs.back().sizes;
    const int64_t batch =
        std::accumulate(sizes.begin(), sizes.end() - 2, int64_t{1}, std::multiplies<>());
    const int64_t pieces =
        inputs.size() == 2 ? (sizes.back() + columns_per_task - 1) / columns_per_task : 1;
    const Routine routine = is_complex(inputs[0].dtype) ? complex : real;
    const auto solve = [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t task = begin; task < end; ++task) {
        routine(
            {inputs, outputs, attributes, batch, task / pieces, task % pieces * columns_per_task});
      }
    };
    const int64_t elements = std::max<int64_t>(inputs[0].size() / std::max<int64_t>(batch, 1), 1);
    const int64_t grain = 1 + 1024 / elements;
    Interruption().run(batch * pieces, grain, host_function_threads, grain, solve);
  };
  register_host_function(routine_name(name), run);
}

}  // namespace

void register_factorization_routines() {
  static std::once_flag once;
  std::call_once(once, [] {
    register_routine(cholesky_name, run_cholesky<double>, run_cholesky<Complex>);
    register_routine(triangular_solve_name, run_triangular_solve<double>,
                     run_triangular_solve<Complex>);
    register_routine(lu_name, run_lu<double>, run_lu<Complex>);
    register_routine(qr_name, run_qr<double>, run_qr<Complex>);
    register_routine("eigh", run_eigh<double>, run_eigh<Complex>);
    register_routine("eig", run_eig<double>, run_eig<Complex>);
    register_routine("svd", run_svd<double>, run_svd<Complex>);
  });
}

Tensors call_routine(std::string_view name, const Tensors& operands,
                     const std::vector<TensorType>& results, const Factorization& how) {
  register_factorization_routines();
  const Attributes attributes{{"is_upper", how.is_upper},
                              {"has_unit_diagonal", how.has_unit_diagonal},
                              {"is_complete", how.is_complete}};
  return Node::make(Extern{routine_name(name), attributes}, operands, results);
}

bool is_routine(const Extern& call) { return call.name.starts_with(routine_name("")); }

}  // namespace plait::ops
