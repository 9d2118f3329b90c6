#include <chrono>

#include "internal.h"
#include "plait/memory.h"

// Stopping work, and bounding its memory.

namespace plait::python {
namespace {

unsigned long main_thread = 0;

/// Taking the interpreter's lock can mean a wait of milliseconds, so it is done seldom.
struct SignalPoll {
  using Clock = std::chrono::steady_clock;

  void operator()() {
    const Clock::time_point now = Clock::now();
    if (last == Clock::time_point()) last = now;
    if (now - last < std::chrono::milliseconds(100)) return;
    last = now;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  Clock::time_point last;
};

}  // namespace

Released::Released() {
  if (PyThread_get_thread_ident() == main_thread) signals_.emplace(SignalPoll());
}

void bind_resources(nb::module_& module) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  nb::class_<Cancellation>(module, "_Cancellation")
      .def(nb::init<>())
      .def("cancel", &Cancellation::cancel)
      .def_prop_ro("is_cancelled", &Cancellation::is_cancelled);
  bind_scope<CancellationScope, Cancellation>(module, "_CancellationScope");

  module.def("memory_in_use", &memory_in_use,
             "The bytes of the host's memory that tensors, weights and working memory take.");
  module.def(
      "set_memory_limit", &set_memory_limit, nb::arg("bytes").none(),
      "Caps `memory_in_use`, or with None lifts the cap. Work that would pass it raises Error.");
  module.def("release_memory", &release_memory, Unlocked(),
             "Gives back the memory that is only kept for later calls.");
}

}  // namespace plait::python
