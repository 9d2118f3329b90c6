#include "binding.h"
#include "plait/elementwise.h"
#include "plait/indexing.h"
#include "plait/linalg.h"
#include "plait/manipulation.h"
#include "plait/reductions.h"
#include "plait/sorting.h"

// The methods that NumPy's arrays have too. NumPy's functions call them, so each takes `out`.

namespace plait::python {
namespace {

using Type = std::optional<DType>;
using Axis = std::optional<int64_t>;

auto no_out() { return "out"_a = nb::none(); }

void refuse_out(nb::handle out) {
  if (!out.is_none()) throw nb::type_error("a tensor's method has no `out`: assign its result");
}

Tensor in_dtype(const Tensor& x, Type dtype) { return astype(x, dtype.value_or(x.dtype())); }

template <class Over>
void plain_method(TensorClass& tensor, const char* name,
                  Tensor (*reduce)(const Tensor&, Over, bool)) {
  const auto method = [reduce](const Variable& x, Over axis, nb::handle out, bool keepdims) {
    refuse_out(out);
    return reduce(x, axis, keepdims);
  };
  tensor.def(name, method, "axis"_a = nb::none(), nb::kw_only(), no_out(), "keepdims"_a = false,
             "As the function of this name.");
}

void bind_reducing_methods(TensorClass& tensor) {
  using Reduction = std::function<Tensor(const Tensor&, const Axes&, bool, Type)>;
  const auto typed = [&](const char* name, const Reduction& reduce) {
    const auto method = [reduce](const Variable& x, const Axes& axis, Type dtype, nb::handle out,
                                 bool keepdims) {
      refuse_out(out);
      return reduce(x, axis, keepdims, dtype);
    };
    tensor.def(name, method, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), no_out(),
               "keepdims"_a = false, "As the function of this name.");
  };
  typed("sum", &sum);
  typed("prod", &prod);
  typed("mean", [](const Tensor& x, const Axes& axis, bool keepdims, Type dtype) {
    return mean(in_dtype(x, dtype), axis, keepdims);
  });
  const auto spread = [&](const char* name, decltype(&var) reduce) {
    const auto method = [reduce](const Variable& x, const Axes& axis, Type dtype, nb::handle out,
                                 double ddof, bool keepdims) {
      refuse_out(out);
      return reduce(in_dtype(x, dtype), axis, keepdims, ddof);
    };
    tensor.def(name, method, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), no_out(),
               "ddof"_a = 0.0, "keepdims"_a = false, "As the function, whose correction is ddof.");
  };
  spread("var", var);
  spread("std", plait::std);
  plain_method<const Axes&>(tensor, "max", max);
  plain_method<const Axes&>(tensor, "min", min);
  plain_method<const Axes&>(tensor, "any", any);
  plain_method<const Axes&>(tensor, "all", all);
  plain_method<Axis>(tensor, "argmax", argmax);
  plain_method<Axis>(tensor, "argmin", argmin);
  const auto running = [&](const char* name, decltype(&cumulative_sum) accumulate) {
    const auto method = [accumulate](const Variable& x, Axis axis, Type dtype, nb::handle out) {
      refuse_out(out);
      return accumulate(axis ? x.value() : flatten(x), axis, dtype, false);
    };
    tensor.def(name, method, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), no_out(),
               "The running results along an axis, or along the flattened tensor.");
  };
  running("cumsum", cumulative_sum);
  running("cumprod", cumulative_prod);
}

void bind_shaping_methods(TensorClass& tensor) {
  const auto flat = [](const Variable& x) { return flatten(x); };
  tensor.def("flatten", flat, "The elements as a vector.");
  tensor.def("ravel", flat, GivesView(), "The elements as a vector.");
  tensor.def(
      "squeeze", [](const Variable& x, const Axes& axis) { return squeeze(x, axis); },
      "axis"_a = nb::none(), GivesView(), "Without these axes of size 1, or without all.");
  tensor.def(
      "swapaxes",
      [](const Variable& x, int64_t first, int64_t second) { return swapaxes(x, first, second); },
      "axis1"_a, "axis2"_a, GivesView(), "As the function of this name.");
  tensor.def(
      "diagonal",
      [](const Variable& x, int64_t offset, int64_t first, int64_t second) {
        return diagonal(x, offset, first, second);
      },
      "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1, GivesView(), "As the function of this name.");
  tensor.def(
      "copy", [](const Variable& x) { return unborrowed(x); }, Unlocked(),
      "A tensor that later writes to this one leave alone.");
  tensor.def(
      "argsort", [](const Variable& x, int64_t axis) { return argsort(x, axis); }, "axis"_a = -1,
      "As the function of this name.");
}

Tensor dot(const Tensor& left, const Tensor& right) {
  if (left.ndim() == 0 || right.ndim() == 0) return left * right;
  return right.ndim() <= 2 ? matmul(left, right) : tensordot(left, right, -1, -2);
}

/// Scaling in the tensor's own type could overflow, and float32 would round a large integer.
Tensor round_to_decimals(const Tensor& x, int decimals) {
  if (decimals == 0 || (decimals > 0 && isdtype(x.dtype(), "integral"))) return round(x);
  const Tensor wide = astype(x, result_type(x.dtype(), DType::Float64));
  const double unit = std::pow(10.0, std::abs(decimals));
  return astype(decimals > 0 ? round(wide * unit) / unit : round(wide / unit) * unit, x.dtype());
}

void bind_arithmetic_methods(nb::module_& module, TensorClass& tensor) {
  tensor.def_prop_ro(
      "real", [](const Variable& x) { return real(x); }, GivesView(), "The real parts.");
  tensor.def_prop_ro(
      "imag", [](const Variable& x) { return imag(x); }, GivesView(), "The imaginary parts.");
  tensor.def("conj", [](const Variable& x) { return conj(x); }, "The complex conjugates.");
  tensor.def(
      "clip",
      [](const Variable& x, const std::optional<Operand>& low, const std::optional<Operand>& high,
         nb::handle out) {
        refuse_out(out);
        return clip(x, low, high);
      },
      "min"_a = nb::none(), "max"_a = nb::none(), nb::kw_only(), no_out(),
      "As the function of this name.");
  tensor.def(
      "round",
      [](const Variable& x, int decimals, nb::handle out) {
        refuse_out(out);
        return round_to_decimals(x, decimals);
      },
      "decimals"_a = 0, nb::kw_only(), no_out(),
      "Rounds to this many decimals, and halves to even.");
  tensor.def(
      "dot", [](const Variable& x, const Tensor& other) { return dot(x, other); }, "other"_a,
      "As the function of this name.");
  module.def("dot", &dot, "x1"_a, "x2"_a,
             "Sums products over the last axis of x1, and the only or second to last of x2.");
}

}  // namespace

void bind_methods(nb::module_& module, TensorClass& tensor) {
  bind_reducing_methods(tensor);
  bind_shaping_methods(tensor);
  bind_arithmetic_methods(module, tensor);
}

}  // namespace plait::python
