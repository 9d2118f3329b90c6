#pragma once

#include <functional>

#include "binding.h"

// Writes in place. In NumPy a write to a view reaches what it shows. Here tensors are values, so
// such a write would be lost, and is refused.

namespace plait::python {

/// Assigns what `update` makes of the variable's value, as one step for other threads.
void write_to(const Variable& target, const std::function<Tensor(const Tensor&)>& update);

/// Marks a tensor, or each of a sequence, as what NumPy would give as a view of `base`.
void mark_views(nb::handle views, nb::handle base);

/// For a binding whose result is a view of its first argument.
struct ViewOfFirst {
  static void precall(PyObject** /*arguments*/, size_t /*count*/, nb::detail::cleanup_list*) {}
  static void postcall(PyObject** arguments, size_t /*count*/, nb::handle result) {
    if (result) mark_views(result, arguments[0]);
  }
};
using GivesView = nb::call_policy<ViewOfFirst>;

/// Whether Python is reading `x[i]` for a statement such as `x[i] += y`, which writes it back.
bool is_augmented_subscript();

}  // namespace plait::python
