#include "internal.h"
#include "plait/memory.h"

// Stopping work, and bounding its memory.

namespace plait::python {
void bind_resources(nb::module_& module) {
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
