#include "binding.h"

// The native half of the Python package. Its names without an underscore are public.

namespace {

void bind_errors(nb::module_& module) {
  const nb::exception<plait::Error> error(module, "Error");
  const nb::exception<plait::FormatError> format(module, "FormatError", error);
  const nb::exception<plait::UnsupportedError> unsupported(module, "UnsupportedError", error);
  const nb::exception<plait::ArgumentError> argument(
      module, "ArgumentError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  const nb::exception<plait::AxisError> axis(
      module, "AxisError", nb::make_tuple(argument, nb::handle(PyExc_IndexError)));
  const nb::exception<plait::CancelledError> cancelled(module, "CancelledError", error);
  for (const nb::handle type :
       std::initializer_list<nb::handle>{error, format, unsupported, argument, axis, cancelled}) {
    type.attr("__module__") = "plait";
  }
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace plait::python;
  // Objects that a daemon thread or a traceback holds at exit are no fault of the user's.
  nb::set_leak_warnings(false);
  bind_errors(module);
  TensorClass tensor = bind_tensor(module);
  for (const auto bind : {bind_types, bind_elementwise, bind_manipulation, bind_indexing,
                          bind_linear_algebra, bind_methods}) {
    bind(module, tensor);
  }
  for (const auto bind :
       {bind_reductions, bind_creation,   bind_sorting,     bind_random,  bind_attention,
        bind_layers,     bind_images,     bind_fft,         bind_special, bind_training,
        bind_devices,    bind_threads,    bind_open_files,  bind_model,   bind_program,
        bind_jit,        bind_transforms, bind_distributed, bind_torch,   bind_packed_matrix,
        bind_lm,         bind_linalg,     bind_statistics}) {
    bind(module);
  }
  tensor.attr("__module__") = "plait";
  explain_wrong_arguments(module);
}
