#pragma once

#include "internal.h"
#include "plait/keyed_program.h"

namespace plait::python {

/// A KeyedProgram whose traces and attachments are Python's. `jit` and the PyTorch backend share
/// it.
class PythonProgram {
 public:
  /// Thrown by a call that needs a trace, but was given no function for it.
  struct NotCompiled {};

  PythonProgram(std::optional<std::string> device, std::optional<int> threads,
                const DeviceOptions& options, bool plain_results, size_t capacity);

  /// `trace` takes a list of placeholders and gives a Trace of _program.py.
  detail::KeyedCall make_call(nb::handle trace, const nb::bytes& key, const nb::list& leaves);

  /// Gives what the trace's `unflatten` makes of the results. Calls that are given the same `turn`,
  /// a tensor, take turns.
  nb::object run(nb::handle trace, const nb::bytes& key, const nb::list& leaves, nb::handle turn,
                 std::optional<int> threads = std::nullopt, nb::handle allocate = nb::none());

  void forget(const nb::bytes& prefix);
  /// Lets go of what belonged to the specialisations that have been dropped.
  void release_unused();
  const detail::KeyedProgram& keyed() const { return keyed_; }

  /// A model that holds its own compiled step forms a cycle, which the garbage collector must see.
  static int traverse(PyObject* self, visitproc visit, void* arg);
  static int clear(PyObject* self);

 private:
  /// The Delivery of each specialisation. Holding one more reference here means that none is
  /// released without the interpreter's lock.
  std::vector<std::shared_ptr<nb::object>> attachments_;
  detail::KeyedProgram keyed_;
};

}  // namespace plait::python
