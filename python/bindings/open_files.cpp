#include "binding.h"

// Python reports each file that it opens as an audit event, which tells `jit` what a trace has
// read.

namespace plait::python {
namespace {

/// A hook stays for good and hears every event, so one in Python would slow the whole program.
PyObject* pass_on_opens(PyObject* listener, PyObject* arguments) {
  PyObject* event = PyTuple_GetItem(arguments, 0);
  if (PyUnicode_CompareWithASCIIString(event, "open") != 0 || Py_IsInitialized() == 0) {
    return nb::none().release().ptr();
  }
  return PyObject_CallObject(listener, PyTuple_GetItem(arguments, 1));
}

PyMethodDef open_hook{"pass_on_opens", pass_on_opens, METH_VARARGS, nullptr};

}  // namespace

void report_reading(const std::filesystem::path& path) {
  const nb::object name = nb::steal(PyUnicode_DecodeFSDefault(path.c_str()));
  nb::module_::import_("sys").attr("audit")("open", name, "r", 0);
}

void bind_open_files(nb::module_& module) {
  module.def("_listen_for_opens", [](nb::handle listener) {
    nb::module_::import_("sys").attr("addaudithook")(
        nb::steal(PyCFunction_New(&open_hook, listener.ptr())));
  });
}

}  // namespace plait::python
