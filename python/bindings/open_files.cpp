#include <string_view>

#include "binding.h"

// Python reports each file that it opens as an audit event, which tells `jit` what a trace has
// read.

namespace plait::python {
namespace {

/// A hook stays for good and hears every event, so one in Python would slow the whole program.
int pass_on_opens(const char* event, PyObject* arguments, void* listener) {
  if (std::string_view(event) != "open" || Py_IsInitialized() == 0 ||
      PyInterpreterState_Get() != PyInterpreterState_Main()) {
    return 0;
  }
  const nb::object result =
      nb::steal(PyObject_CallObject(static_cast<PyObject*>(listener), arguments));
  return result.is_valid() ? 0 : -1;
}

}  // namespace

void report_reading(const std::filesystem::path& path) {
  const nb::object name = nb::steal(PyUnicode_DecodeFSDefault(path.c_str()));
  if (PySys_Audit("open", "Osi", name.ptr(), "r", 0) != 0) throw nb::python_error();
}

void bind_open_files(nb::module_& module) {
  module.def("_listen_for_opens", [](nb::handle listener) {
    if (PySys_AddAuditHook(pass_on_opens, listener.inc_ref().ptr()) != 0) throw nb::python_error();
  });
}

}  // namespace plait::python
