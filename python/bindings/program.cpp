#include "program.h"

#include <bit>

namespace plait::python {
namespace {

/// The fields of a Trace, in _program.py.
enum TraceField : uint8_t { TracedResults, TracedDonations, TracedDelivery };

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

nb::list describe(const std::vector<KernelProfile>& kernels) {
  nb::list rows;
  for (const KernelProfile& kernel : kernels) {
    rows.append(nb::make_tuple(kernel.name, kernel.operations, kernel.seconds,
                               kernel.floating_point_operations, kernel.bytes, kernel.fallback));
  }
  return rows;
}

template <class Result>
Result inspect_keyed_call(Result (detail::KeyedProgram::*inspect)(const detail::KeyedCall&) const,
                          PythonProgram& program, nb::handle trace, const nb::bytes& key,
                          const nb::list& leaves) {
  const detail::KeyedCall call = program.make_call(trace, key, leaves);
  Result result = [&] {
    const Released released;
    return (program.keyed().*inspect)(call);
  }();
  program.release_unused();
  return result;
}

}  // namespace

PythonProgram::PythonProgram(std::optional<std::string> device, std::optional<int> threads,
                             const DeviceOptions& options, bool plain_results, size_t capacity)
    : keyed_({std::move(device), threads, options}, plain_results, capacity) {}

detail::KeyedCall PythonProgram::make_call(nb::handle trace, const nb::bytes& key,
                                           const nb::list& leaves) {
  detail::KeyedCall call{
      to_key(key), {}, [this, trace](const Tensors& placeholders) {
        if (!trace) throw NotCompiled();
        const nb::gil_scoped_acquire acquired;
        const nb::object traced = trace(placeholders);
        const auto delivery = std::make_shared<nb::object>(traced[int{TracedDelivery}]);
        attachments_.push_back(delivery);
        return detail::KeyedTrace{
            nb::cast<Tensors>(traced[int{TracedResults}]), delivery,
            nb::cast<std::vector<std::pair<int, int>>>(traced[int{TracedDonations}])};
      }};
  call.arguments.reserve(leaves.size());
  for (const nb::handle leaf : leaves) call.arguments.push_back(to_argument(leaf));
  return call;
}

nb::object PythonProgram::run(nb::handle trace, const nb::bytes& key, const nb::list& leaves,
                              nb::handle turn, std::optional<int> threads, nb::handle allocate) {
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
  const int compiled_before = keyed_.compile_count();
  detail::KeyedResults results = [&] {
    const Released released;
    return keyed_.run(call);
  }();
  if (keyed_.compile_count() != compiled_before) release_unused();
  const auto& delivery = *static_cast<const nb::object*>(results.attachment.get());
  const nb::handle unflatten = PyTuple_GET_ITEM(delivery.ptr(), 0);
  if (unflatten.is_none()) return to_python(results.tensors[0]);
  if (unflatten.is(reinterpret_cast<PyObject*>(&PyTuple_Type))) {
    return nb::tuple(nb::cast(std::move(results.tensors)));
  }
  return unflatten(std::move(results.tensors), leaves);
}

void PythonProgram::forget(const nb::bytes& prefix) {
  keyed_.forget(to_key(prefix));
  release_unused();
}

void PythonProgram::release_unused() {
  // A destructor may call this program, so the list is whole again before any of them runs.
  const auto all = std::exchange(attachments_, {});
  for (const auto& attachment : all) {
    if (attachment.use_count() > 1) attachments_.push_back(attachment);
  }
}

int PythonProgram::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const auto& held : nb::inst_ptr<PythonProgram>(self)->attachments_) Py_VISIT(held->ptr());
  return 0;
}

int PythonProgram::clear(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<PythonProgram>(self)->forget(nb::bytes(""));
  return 0;
}

void bind_program(nb::module_& module) {
  using detail::KeyedProgram;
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
      .def("explain",
           [](PythonProgram& self, nb::handle trace, const nb::bytes& key, const nb::list& leaves) {
             return inspect_keyed_call(&KeyedProgram::explain, self, trace, key, leaves);
           })
      .def("peak_memory",
           [](PythonProgram& self, nb::handle trace, const nb::bytes& key, const nb::list& leaves) {
             return inspect_keyed_call(&KeyedProgram::peak_memory, self, trace, key, leaves);
           })
      .def("profile",
           [](PythonProgram& self, nb::handle trace, const nb::bytes& key, const nb::list& leaves) {
             return describe(inspect_keyed_call(&KeyedProgram::profile, self, trace, key, leaves));
           })
      .def("forget", &PythonProgram::forget)
      .def("redirect",
           [](const PythonProgram& self, const nb::bytes& prefix, const nb::bytes& new_prefix,
              const detail::Redirections& redirections) {
             self.keyed().redirect(to_key(prefix), to_key(new_prefix), redirections);
           })
      .def_prop_ro("compile_count",
                   [](const PythonProgram& self) { return self.keyed().compile_count(); });
}

}  // namespace plait::python
