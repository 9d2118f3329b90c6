#include <bit>

#include "binding.h"
#include "plait/keyed_program.h"

namespace plait::python {
namespace {

using detail::KeyedProgram;

std::string to_key(const nb::bytes& key) { return {key.c_str(), key.size()}; }

/// An integer travels as the size of an empty tensor, so it too turns symbolic once it changes.
Tensor to_argument(nb::handle leaf) {
  if (PyLong_CheckExact(leaf.ptr())) return {DType::Bool, {nb::cast<int64_t>(leaf), 0}, {}};
  if (PyFloat_Check(leaf.ptr())) return {{}, std::vector{nb::cast<double>(leaf)}};
  return to_tensor(leaf);
}

/// `allocate` takes the shapes, and gives an address and a size in bytes for each.
detail::ResultAllocator as_allocator(nb::handle allocate) {
  if (allocate.is_none()) return nullptr;
  return [allocate](const std::vector<std::optional<std::vector<int64_t>>>& shapes) {
    const nb::gil_scoped_acquire acquired;
    std::vector<std::span<std::byte>> spans;
    for (const nb::handle block : allocate(shapes)) {
      const auto [address, bytes] = nb::cast<std::pair<uintptr_t, size_t>>(block);
      spans.emplace_back(std::bit_cast<std::byte*>(address), bytes);
    }
    return spans;
  };
}

/// A KeyedProgram whose traces and attachments are Python's. `jit` and the PyTorch backend share
/// it.
struct PythonProgram {
  /// Thrown by a call that needs a trace, but was given no function for it.
  struct NotCompiled {};

  PythonProgram(std::optional<std::string> device, std::optional<int> threads,
                const DeviceOptions& options, bool plain_results, size_t capacity)
      : keyed({std::move(device), threads, options}, plain_results, capacity) {}

  /// `trace` takes a list of placeholders and gives a Trace of _program.py.
  detail::KeyedCall make_call(nb::handle trace, const nb::bytes& key, const nb::list& leaves) {
    detail::KeyedCall call{
        to_key(key), {}, [this, trace](const Tensors& placeholders) {
          if (!trace) throw NotCompiled();
          const nb::gil_scoped_acquire acquired;
          const nb::object traced = trace(placeholders);
          const auto delivery = std::make_shared<nb::object>(traced.attr("delivery"));
          attachments.push_back(delivery);
          return detail::KeyedTrace{
              nb::cast<Tensors>(traced.attr("results")), delivery,
              nb::cast<std::vector<std::pair<int, int>>>(traced.attr("donations"))};
        }};
    call.arguments.reserve(leaves.size());
    for (const nb::handle leaf : leaves) call.arguments.push_back(to_argument(leaf));
    return call;
  }

  /// Gives what the trace's `unflatten` makes of the results. Calls that are given the same `turn`,
  /// a tensor, take turns.
  nb::object run(nb::handle trace, const nb::bytes& key, const nb::list& leaves, nb::handle turn,
                 std::optional<int> threads, nb::handle allocate) {
    std::optional<UpdateLock> lock;
    if (!turn.is_none()) {
      lock.emplace(
          Variables{nb::cast<Variable&>(turn)},
          "a handler called a function while that was being compiled, or was updating its "
          "arguments: have the handler take note, and make the call once the other has returned");
    }
    // The arguments are read only now, when the call before has updated them.
    detail::KeyedCall call = make_call(trace, key, leaves);
    call.threads = threads;
    call.allocate = as_allocator(allocate);
    const int compiled_before = keyed.compile_count();
    detail::KeyedResults results = without_gil([&] { return keyed.run(call); });
    if (keyed.compile_count() != compiled_before) release_unused();
    const auto& delivery = *static_cast<const nb::object*>(results.attachment.get());
    const nb::handle unflatten = PyTuple_GetItem(delivery.ptr(), 0);
    if (unflatten.is_none()) return to_python(results.tensors[0]);
    if (unflatten.is(reinterpret_cast<PyObject*>(&PyTuple_Type))) {
      return nb::tuple(nb::cast(std::move(results.tensors)));
    }
    return unflatten(std::move(results.tensors), leaves);
  }

  template <auto Method>
  auto inspect(nb::handle trace, const nb::bytes& key, const nb::list& leaves) {
    const detail::KeyedCall call = make_call(trace, key, leaves);
    auto result = without_gil([&] { return (keyed.*Method)(call); });
    release_unused();
    return result;
  }

  void forget(const nb::bytes& prefix) {
    keyed.forget(to_key(prefix));
    release_unused();
  }

  /// Lets go of what belonged to the specialisations that have been dropped.
  void release_unused() {
    // A destructor may call this program, so the list is whole again before any of them runs.
    const auto all = std::exchange(attachments, {});
    for (const auto& attachment : all) {
      if (attachment.use_count() > 1) attachments.push_back(attachment);
    }
  }

  /// A model that holds its own compiled step forms a cycle, which the garbage collector must see.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    for (const auto& held : nb::inst_ptr<PythonProgram>(self)->attachments) Py_VISIT(held->ptr());
    return 0;
  }

  static int clear(PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<PythonProgram>(self)->forget(nb::bytes(""));
    return 0;
  }

  /// The Delivery of each specialisation. Holding one more reference here means that none is
  /// released without the interpreter's lock.
  std::vector<std::shared_ptr<nb::object>> attachments;
  KeyedProgram keyed;
};

}  // namespace

nb::list profile_to_python(const std::vector<KernelProfile>& kernels) {
  nb::list rows;
  for (const KernelProfile& kernel : kernels) {
    rows.append(nb::make_tuple(kernel.name, kernel.operations, kernel.seconds,
                               kernel.floating_point_operations, kernel.bytes, kernel.fallback,
                               kernel.launches, profile_to_python(kernel.inside)));
  }
  return rows;
}

nb::object run_if_compiled(nb::handle program, const nb::bytes& key, const nb::list& leaves,
                           nb::handle turn) {
  try {
    return nb::cast<PythonProgram&>(program).run({}, key, leaves, turn, std::nullopt, nb::none());
  } catch (const PythonProgram::NotCompiled&) {
    return nb::not_implemented();
  }
}

void bind_program(nb::module_& module) {
  static const std::array slots{
      PyType_Slot{Py_tp_traverse, reinterpret_cast<void*>(PythonProgram::traverse)},
      PyType_Slot{Py_tp_clear, reinterpret_cast<void*>(PythonProgram::clear)}, PyType_Slot{}};
  nb::class_<PythonProgram>(module, "_Program", nb::type_slots(slots.data()),
                            nb::is_weak_referenceable())
      .def(nb::init<std::optional<std::string>, std::optional<int>, const DeviceOptions&, bool,
                    size_t>(),
           "device"_a.none(), "threads"_a.none(), "options"_a, "plain_results"_a, "capacity"_a)
      .def("call", &PythonProgram::run, "trace"_a, "key"_a, "leaves"_a,
           "turn"_a.none() = nb::none(), "threads"_a = nb::none(), "allocate"_a.none() = nb::none())
      .def("explain", &PythonProgram::inspect<&KeyedProgram::explain>)
      .def("peak_memory", &PythonProgram::inspect<&KeyedProgram::peak_memory>)
      .def("profile",
           [](PythonProgram& self, nb::handle trace, const nb::bytes& key, const nb::list& leaves) {
             return profile_to_python(self.inspect<&KeyedProgram::profile>(trace, key, leaves));
           })
      .def("forget", &PythonProgram::forget)
      .def("redirect",
           [](const PythonProgram& self, const nb::bytes& prefix, const nb::bytes& new_prefix,
              const detail::Redirections& redirections) {
             self.keyed.redirect(to_key(prefix), to_key(new_prefix), redirections);
           })
      .def_prop_ro("compile_count",
                   [](const PythonProgram& self) { return self.keyed.compile_count(); });
}

}  // namespace plait::python
