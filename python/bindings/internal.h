#pragma once

#include <nanobind/ndarray.h>

#include <filesystem>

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
DType type_from_dlpack(nb::dlpack::dtype given);

/// Raises the audit event that Python's `open` would, for a file that C++ is about to read.
void report_reading(const std::filesystem::path& path);

/// Binds a C++ scope as an object with `close`, for a context manager to hold.
template <class Scope, class... Arguments>
void bind_scope(nb::module_& module, const char* name) {
  using Holder = std::optional<Scope>;
  struct Open {
    Holder scope;
  };
  nb::class_<Open>(module, name)
      .def("__init__",
           [](Open* self, const Arguments&... arguments) {
             new (self) Open{Holder(std::in_place, arguments...)};
           })
      .def("close", [](Open& self) { self.scope.reset(); });
}

TensorClass bind_tensor(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_threads(nb::module_& module);
void bind_open_files(nb::module_& module);
void bind_resources(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_model(nb::module_& module);
void bind_program(nb::module_& module);
void bind_jit(nb::module_& module);
void bind_transforms(nb::module_& module);

}  // namespace plait::python
