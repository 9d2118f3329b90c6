#include "plait/indexing.h"

#include <algorithm>

#include "binding.h"
#include "plait/creation.h"
#include "plait/manipulation.h"

namespace plait::python {
namespace {

/// A plain integer or a symbolic size. As in Python's own slices, one beyond int64 saturates.
std::optional<Size> plain_size(nb::handle value) {
  if (PyLong_Check(value.ptr()) != 0) return PyNumber_AsSsize_t(value.ptr(), nullptr);
  return nb::isinstance<Variable>(value) ? std::nullopt : size_from(value);
}

std::optional<Operand> slice_part(nb::handle value) {
  if (value.is_none()) return std::nullopt;
  if (const std::optional<Size> size = plain_size(value)) return *size;
  if (!nb::isinstance<Variable>(value) || to_tensor(value).ndim() != 0) {
    throw nb::type_error("the parts of a slice must be integers or None");
  }
  return to_tensor(value);
}

Subscript to_slice(nb::handle entry) {
  const std::optional<Operand> start = slice_part(entry.attr("start"));
  const std::optional<Operand> stop = slice_part(entry.attr("stop"));
  const Operand step = slice_part(entry.attr("step")).value_or(Size(1));
  return without_gil([&] {
    const auto* plain = std::get_if<Size>(&step.contents());
    const Size size = plain != nullptr
                          ? *plain
                          : shape_from_tensor(flatten(std::get<Tensor>(step.contents())))[0];
    return slice_between(start, stop, size.value());
  });
}

Subscript to_index(nb::handle entry) {
  if (entry.is_none()) return NewAxis{};
  if (entry.is(nb::ellipsis())) return Ellipsis{};
  if (nb::isinstance<nb::slice>(entry)) return to_slice(entry);
  if (PyBool_Check(entry.ptr())) return to_tensor(entry);
  if (const std::optional<Size> size = plain_size(entry)) return *size;
  const Tensor listed = to_tensor(entry);
  // An empty list has no element to tell that it is one of integers.
  const bool is_empty_list = nb::isinstance<nb::list>(entry) && listed.size(-1) == 0;
  return is_empty_list ? zeros_like(listed, DType::Int64) : listed;
}

std::vector<Subscript> to_indices(nb::handle key) {
  if (!nb::isinstance<nb::tuple>(key)) return {to_index(key)};
  std::vector<Subscript> indices;
  for (const nb::handle entry : key) indices.push_back(to_index(entry));
  return indices;
}

Operand to_operand(nb::handle value) {
  const std::optional<Operand> operand = operand_from(value);
  return operand ? *operand : to_tensor(value);
}

/// A subscript that does not fit is Python's IndexError as well as an ArgumentError.
void bind_brackets(nb::module_& module, TensorClass& tensor) {
  const nb::tuple bases =
      nb::make_tuple(module.attr("ArgumentError"), nb::handle(PyExc_IndexError));
  const nb::handle error_type = PyErr_NewException("plait.IndexError", bases.ptr(), nullptr);
  const auto subscript = [error_type](const std::function<Tensor()>& action) {
    try {
      return action();
    } catch (const ArgumentError& error) {
      const nb::gil_scoped_acquire acquired;
      PyErr_SetString(error_type.ptr(), error.what());
      throw nb::python_error();
    }
  };
  tensor.def(
      "__getitem__",
      [subscript](const Variable& x, nb::handle key) {
        const std::vector<Subscript> indices = to_indices(key);
        Variable chosen(without_gil([&] { return subscript([&] { return index(x, indices); }); }));
        // With an array among its indices, NumPy gives a copy too.
        const auto is_array = [](const Subscript& entry) {
          const auto* positions = std::get_if<Tensor>(&entry);
          return positions != nullptr &&
                 (positions->ndim() > 0 || positions->dtype() == DType::Bool);
        };
        if (std::ranges::none_of(indices, is_array) && chosen.value().ndim() > 0 &&
            !is_augmented_subscript()) {
          chosen.mark_as_view_of(x, [indices](const Tensor& whole, const auto& update) {
            return index_put(whole, indices, update(index(whole, indices)));
          });
        }
        return chosen;
      },
      "key"_a.none(),
      "The chosen elements, as in NumPy, but later writes to this tensor do not show in them.");
  tensor.def(
      "__setitem__",
      [subscript](const Variable& x, nb::handle key, nb::handle value) {
        const std::vector<Subscript> indices = to_indices(key);
        const Operand values = to_operand(value);
        write_to(x, [&](const Tensor& old) {
          return subscript([&] { return index_put(old, indices, values); });
        });
      },
      "key"_a.none(), "value"_a, "Replaces the chosen elements, as in NumPy.");
  tensor.def(
      "__iter__",
      [](nb::handle_t<Variable> self) {
        const Tensor x = to_tensor(self);
        if (x.ndim() == 0) throw nb::type_error("a tensor of rank 0 cannot be iterated over");
        const nb::dict builtins = nb::builtins();
        return nb::iter(
            builtins["map"](self.attr("__getitem__"), builtins["range"](x.size(0).value())));
      },
      "The slices along the first axis.");
}

void bind_scatters(nb::module_& module) {
  module.def(
      "index_put",
      [](const Tensor& x, nb::handle key, nb::handle value, bool accumulate) {
        const std::vector<Subscript> indices = to_indices(key);
        const Operand values = to_operand(value);
        return without_gil([&] { return index_put(x, indices, values, accumulate); });
      },
      "x"_a, "indices"_a.none(), "values"_a, nb::kw_only(), "accumulate"_a = false,
      "What x would be after x[indices] = values. With accumulate, the values are added instead, "
      "once for each time that a position is named.");
  module.def("put_along_axis", &put_along_axis, "x"_a, "indices"_a, "values"_a, nb::kw_only(),
             "axis"_a = -1, "reduce"_a = "assign", "include_self"_a = true,
             "x with values where take_along_axis reads. reduce is 'assign', 'add', 'multiply', "
             "'mean', 'min' or 'max', and include_self says whether the old element takes part.");
  module.def("scatter", &scatter, "x"_a, "indices"_a, "updates"_a, nb::kw_only(),
             "overwrite"_a = true,
             "x with slices along the first axis replaced by their last update, or without "
             "overwrite by the sum of their updates.");
  module.def("scatter_nd_add", &scatter_nd_add, "x"_a, "indices"_a, "updates"_a,
             "x with updates added where gather_nd reads.");
}

}  // namespace

void bind_indexing(nb::module_& module, TensorClass& tensor) {
  bind_brackets(module, tensor);
  bind_scatters(module);
  module.def("take", &take, "x"_a, "indices"_a, nb::kw_only(), "axis"_a = nb::none(),
             "Replaces an axis of x by the axes of indices. By default x is flattened first.");
  module.def("take_along_axis", &take_along_axis, "x"_a, "indices"_a, nb::kw_only(), "axis"_a = -1,
             "indices gives each element's place along axis, and broadcasts along the others.");
  module.def("gather_nd", &gather_nd, "x"_a, "indices"_a, nb::kw_only(), "batch_dims"_a = 0,
             "The last axis of indices holds coordinates into the axes of x that follow the first "
             "batch_dims, which the two share.");
  module.def(
      "nonzero",
      [](const Tensor& x) { return nb::tuple(nb::cast(without_gil([&] { return nonzero(x); }))); },
      "x"_a, "For each axis, the positions of the elements that are not zero.");
  module.def("masked_select", &masked_select, "x"_a, "mask"_a, Unlocked(),
             "A vector of the elements where mask is true. The two broadcast.");
  module.def("masked_fill", &masked_fill, "x"_a, "mask"_a, "value"_a,
             "x with value where mask is true.");
  module.def("masked_scatter", &masked_scatter, "x"_a, "mask"_a, "source"_a,
             "x with the elements of source, one after another, where mask is true.");
  module.def("select_input", &select_input, "inputs"_a, "which"_a,
             "The one of inputs, which have one shape, that an integer tensor names.");
}

}  // namespace plait::python
