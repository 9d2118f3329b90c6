#include "plait/creation.h"

#include "binding.h"

namespace plait::python {
namespace {

using OptionalType = std::optional<DType>;

void bind_filled(nb::module_& module, const char* name, Tensor (*make)(const SizeList&, DType),
                 const char* doc) {
  module.def(
      name,
      [make](const SizeList& shape, OptionalType dtype, nb::handle device) {
        return placed(make(shape, dtype.value_or(default_dtype())), device);
      },
      "shape"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), doc);
}

void bind_like(nb::module_& module, const char* name, Tensor (*make)(const Tensor&, OptionalType),
               const char* doc) {
  module.def(
      name,
      [make](const Tensor& x, OptionalType dtype, nb::handle device) {
        return placed_like(make(x, dtype), device, x);
      },
      "x"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), doc);
}

void bind_constants(nb::module_& module) {
  bind_filled(module, "zeros", zeros, "A tensor of zeros, by default float32.");
  bind_filled(module, "ones", ones, "A tensor of ones, by default float32.");
  bind_filled(module, "empty", empty, "The same as zeros, which takes no memory until computed.");
  bind_like(module, "zeros_like", zeros_like, "Zeros with the shape and element type of x.");
  bind_like(module, "ones_like", ones_like, "Ones with the shape and element type of x.");
  bind_like(module, "empty_like", empty_like, "The same as zeros_like.");
  module.def(
      "full",
      [](const SizeList& shape, const Operand& fill_value, OptionalType dtype, nb::handle device) {
        return placed(full(shape, fill_value, dtype), device);
      },
      "shape"_a, "fill_value"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "Repeats a number, or a tensor of one element.");
  module.def(
      "full_like",
      [](const Tensor& x, const Operand& fill_value, OptionalType dtype, nb::handle device) {
        return placed_like(full_like(x, fill_value, dtype), device, x);
      },
      "x"_a, "fill_value"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "Repeats a value, with the shape and element type of x.");
}

void bind_ranges(nb::module_& module) {
  module.def(
      "arange",
      [](const Operand& start, const std::optional<Operand>& stop, const Operand& step,
         OptionalType dtype, nb::handle device) {
        return placed(without_gil([&] { return arange(start, stop, step, dtype); }), device);
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = 1, nb::kw_only(), "dtype"_a = nb::none(),
      "device"_a = nb::none(), "From start up to but not including stop, or from 0 up to start.");
  module.def(
      "linspace",
      [](const Operand& start, const Operand& stop, const Size& num, OptionalType dtype,
         nb::handle device,
         bool endpoint) { return placed(linspace(start, stop, num, dtype, endpoint), device); },
      "start"_a, "stop"_a, "num"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "endpoint"_a = true, "num evenly spaced values. With endpoint, the last is stop.");
  module.def(
      "meshgrid",
      [](const nb::args& arrays, const std::string& indexing) {
        return nb::tuple(nb::cast(meshgrid(to_tensors(arrays), indexing)));
      },
      "arrays"_a, "indexing"_a = "xy",
      "Spreads each vector over the grid of all. 'xy' swaps the first two axes, and 'ij' does "
      "not.");
}

}  // namespace

void bind_creation(nb::module_& module) {
  bind_constants(module);
  bind_ranges(module);
  module.def(
      "eye",
      [](const Size& n_rows, const std::optional<Size>& n_cols, const Operand& k,
         OptionalType dtype, nb::handle device) {
        return placed(eye(n_rows, n_cols, k, dtype.value_or(default_dtype())), device);
      },
      "n_rows"_a, "n_cols"_a = nb::none(), nb::kw_only(), "k"_a = 0, "dtype"_a = nb::none(),
      "device"_a = nb::none(), "Ones on the diagonal k places above the main one, else zeros.");
  module.def("tril", &tril, "x"_a, nb::kw_only(), "k"_a = 0,
             "Each matrix, with zeros above the diagonal k places above the main one.");
  module.def("triu", &triu, "x"_a, nb::kw_only(), "k"_a = 0,
             "Each matrix, with zeros below the diagonal k places above the main one.");
  module.def("one_hot", &one_hot, "indices"_a, "num_classes"_a, nb::kw_only(), default_float(),
             "Adds a last axis with a one at each index, else zeros.");
  module.def("shape_as_tensor", &shape_as_tensor, "x"_a, nb::kw_only(), "dtype"_a = "int64",
             "The sizes of x as a vector. Inside jit, it does not tie the program to them.");
  module.def("shape_from_tensor", &shape_from_tensor, "sizes"_a, Unlocked(),
             "The elements of an integer vector as a shape. Inside jit, they may depend on data.");
}

}  // namespace plait::python
