#pragma once

#include <nanobind/ndarray.h>

#include "binding.h"

// What only the core of the extension shares.

namespace plait::python {

/// A Size that is not a plain number. Python's `Size` holds one.
struct Formula {
  Size size;
};

/// Something from a module of the package, such as "_arrays".
nb::object from_package(const char* module, const char* name);

/// Whether `value` is a NumPy array, or a NumPy scalar that is not also a Python number.
bool is_numpy(nb::handle value);

nb::dlpack::dtype dlpack_type(DType dtype);

TensorClass bind_tensor(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_model(nb::module_& module);
void bind_jit(nb::module_& module);
void bind_transforms(nb::module_& module);

}  // namespace plait::python
