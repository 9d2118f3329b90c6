#include "plait/linear_algebra.h"

#include "binding.h"

namespace plait::python {

void bind_linear_algebra(nb::module_& module, TensorClass& tensor) {
  module.def("matmul", &matmul, "x1"_a, "x2"_a, nb::kw_only(), "dtype"_a = nb::none(),
             "The matrix product. Vectors are promoted, and batch axes broadcast. A dtype is the "
             "type to multiply and sum in, such as int32 for bytes.");
  module.def("tensordot", nb::overload_cast<const Tensor&, const Tensor&, int64_t>(&tensordot),
             "x1"_a, "x2"_a, nb::kw_only(), "axes"_a = 2,
             "Sums products over this many last axes of x1 and first axes of x2.");
  module.def(
      "tensordot",
      [](const Tensor& left, const Tensor& right, const std::pair<Axes, Axes>& axes) {
        return tensordot(left, right, axes.first, axes.second);
      },
      "x1"_a, "x2"_a, nb::kw_only(), "axes"_a, "Sums products over these axes of x1 and of x2.");
  module.def("vecdot", &vecdot, "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
             "The sum of conj(x1) * x2 along an axis. The other axes broadcast.");
  module.def("outer", &outer, "x1"_a, "x2"_a, "All products of two vectors' elements.");
  module.def(
      "einsum",
      [](const std::string& equation, const nb::args& operands) {
        return einsum(equation, to_tensors(operands));
      },
      "equation"_a, "operands"_a,
      "Einstein's notation as NumPy reads it, such as '...ij,...jk->...ik'.");

  tensor.def(
      "__matmul__", [](const Variable& x, const Tensor& other) { return matmul(x, other); },
      nb::is_operator());
  tensor.def(
      "__rmatmul__", [](const Variable& x, const Tensor& other) { return matmul(other, x); },
      nb::is_operator());
  tensor.def(
      "__imatmul__",
      [](nb::pointer_and_handle<Variable> self, const Tensor& other) {
        write_to(*self.p, [&](const Tensor& old) { return matmul(old, other); });
        return nb::borrow(self.h);
      },
      nb::is_operator());
}

}  // namespace plait::python
