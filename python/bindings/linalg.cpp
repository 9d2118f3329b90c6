#include "plait/linalg.h"

#include "binding.h"

namespace plait::python {
namespace {

nb::tuple filled(nb::handle type, const Tensors& members) {
  return nb::borrow<nb::tuple>(type.attr("_make")(members));
}

void bind_decompositions(nb::module_& module) {
  using namespace linalg;
  module.def("cholesky", &cholesky, "x"_a, nb::kw_only(), "upper"_a = false,
             "The triangular L with x = L L^H. It is all NaN unless x is positive definite.");
  module.def(
      "lu",
      [type = named_tuple("LUResult", {"P", "L", "U"})](const Tensor& x) {
        const auto [p, l, u] = lu(x);
        return filled(type, {p, l, u});
      },
      "x"_a, "(P, L, U) with x = P @ L @ U, for a square matrix.");
  module.def(
      "qr",
      [type = named_tuple("QRResult", {"Q", "R"})](const Tensor& x, std::string_view mode) {
        const auto [q, r] = qr(x, mode);
        return filled(type, {q, r});
      },
      "x"_a, nb::kw_only(), "mode"_a = "reduced", "(Q, R), with a square Q if mode is 'complete'.");
  const auto eigenproblem = [&](const char* name, const char* result, decltype(&eig) function,
                                const char* doc) {
    const auto solve =
        [function, type = named_tuple(result, {"eigenvalues", "eigenvectors"})](const Tensor& x) {
          const auto [values, vectors] = function(x);
          return filled(type, {values, vectors});
        };
    module.def(name, solve, "x"_a, doc);
  };
  eigenproblem("eigh", "EighResult", eigh,
               "The ascending eigenvalues and the eigenvectors of a Hermitian matrix.");
  eigenproblem("eig", "EigResult", eig, "The complex eigenvalues and eigenvectors of any matrix.");
  module.def("eigvalsh", &eigvalsh, "x"_a, "The eigenvalues that `eigh` gives.");
  module.def("eigvals", &eigvals, "x"_a, "The eigenvalues that `eig` gives.");
  module.def(
      "svd",
      [type = named_tuple("SVDResult", {"U", "S", "Vh"})](const Tensor& x, bool full_matrices) {
        const auto [u, s, vh] = svd(x, full_matrices);
        return filled(type, {u, s, vh});
      },
      "x"_a, nb::kw_only(), "full_matrices"_a = true, "(U, S, Vh), where S descends.");
  module.def("svdvals", &svdvals, "x"_a, "The singular values, which descend.");
}

void bind_solvers(nb::module_& module) {
  using namespace linalg;
  module.def("solve", &solve, "x1"_a, "x2"_a,
             "The x with x1 @ x = x2, where x2 is one vector or else matrices.");
  module.def("solve_triangular", &solve_triangular, "a"_a, "b"_a, nb::kw_only(), "lower"_a = false,
             "unit_diagonal"_a = false, "As `solve`, for an a of which one triangle is read.");
  constexpr const char* by_factor =
      "As `solve`, for the matrix with this Cholesky factor, or with SciPy's pair (factor, lower).";
  module.def("cho_solve", &cho_solve, "factor"_a, "b"_a, nb::kw_only(), "lower"_a = true,
             by_factor);
  module.def(
      "cho_solve",
      [](const std::pair<Tensor, bool>& factor, const Tensor& b) {
        return cho_solve(factor.first, b, factor.second);
      },
      "factor"_a, "b"_a, by_factor);
  module.def("inv", &inv, "x"_a, "The inverse. A singular matrix gives infinities or NaNs.");
  module.def("pinv", &pinv, "x"_a, nb::kw_only(), "rtol"_a = nb::none(),
             "The pseudoinverse. Singular values up to rtol times the largest count as zero.");
  module.def(
      "lstsq",
      [type = named_tuple("LstsqResult", {"solution", "residuals", "rank", "singular_values"})](
          const Tensor& a, const Tensor& b, const std::optional<Operand>& rtol) {
        const auto [solution, residuals, rank, values] = lstsq(a, b, rtol);
        return filled(type, {solution, residuals, rank, values});
      },
      "a"_a, "b"_a, nb::kw_only(), "rtol"_a = nb::none(),
      "The shortest x for which a @ x is nearest to b, the squared distances, and the rank and the "
      "singular values of a.");
}

void bind_matrix_functions(nb::module_& module) {
  using namespace linalg;
  module.def("det", &det, "x"_a, "The determinant.");
  module.def(
      "slogdet",
      [type = named_tuple("SlogdetResult", {"sign", "logabsdet"})](const Tensor& x) {
        const auto [sign, logarithm] = slogdet(x);
        return filled(type, {sign, logarithm});
      },
      "x"_a, "The determinant's sign, and the logarithm of its absolute value.");
  module.def("matrix_rank", &matrix_rank, "x"_a, nb::kw_only(), "rtol"_a = nb::none(),
             "How many singular values exceed rtol times the largest.");
  module.def("matrix_power", &matrix_power, "x"_a, "n"_a, "A whole power, which may be negative.");
  module.def("expm", &expm, "x"_a, "The matrix exponential.");
  module.def("matrix_norm", &matrix_norm, "x"_a, nb::kw_only(), "keepdims"_a = false,
             "ord"_a = "fro", "ord is 'fro', 'nuc', or 1, 2 or inf with either sign.");
  module.def("diagonal", &linalg::diagonal, "x"_a, nb::kw_only(), "offset"_a = 0,
             "The elements of each matrix that lie `offset` places above its main diagonal.");
  module.def("trace", &trace, "x"_a, nb::kw_only(), "offset"_a = 0, "dtype"_a = nb::none(),
             "The sum of each matrix's diagonal.");
  module.def("cross", &cross, "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
             "The cross products of vectors of three elements.");
}

}  // namespace

void bind_linalg(nb::module_& module) {
  nb::module_ functions = module.def_submodule("_linalg");
  bind_decompositions(functions);
  bind_solvers(functions);
  bind_matrix_functions(functions);
}

}  // namespace plait::python
