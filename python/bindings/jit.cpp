#include "plait/jit.h"

#include <nanobind/stl/function.h>

#include <utility>

#include "internal.h"
#include "plait/debug.h"

// The parts of `jit` that run on every call. What runs only while tracing is in _jit/compiled.py.

namespace plait::python {
namespace {

/// Larger integers are no sizes.
constexpr int64_t size_limit = int64_t{1} << 40;

bool is_size(nb::handle value) {
  int64_t number = 0;
  return PyLong_CheckExact(value.ptr()) && nb::try_cast(value, number) && number >= 0 &&
         number < size_limit;
}

bool is_plain(nb::handle value) {
  PyObject* object = value.ptr();
  return value.is_none() || PyLong_Check(object) || PyUnicode_Check(object) ||
         PyBytes_Check(object) || PyComplex_Check(object);
}

bool is_record(nb::handle value) {
  return nb::hasattr(value.type(), "__dataclass_fields__") &&
         !nb::cast<bool>(from_package("_trees", "is_module")(value));
}

/// Splits the arguments of a call into the leaves that may change without compiling again, and a
/// key for everything else. It walks them in the order of _trees.py.
struct CallDescription {
  void add(nb::handle value, int depth = 0) {
    PyObject* object = value.ptr();
    if (depth > 200) {
      throw ArgumentError("jit: the arguments are nested too deeply, or contain themselves");
    }
    key.push_back(nb::borrow(value.type()));
    if (nb::isinstance<Variable>(value) || PyFloat_Check(object) || is_size(value)) {
      return leaves.append(value);
    }
    if (PyList_Check(object) || PyTuple_Check(object)) {
      key.push_back(nb::int_(Py_SIZE(object)));
      for (Py_ssize_t n = 0; n < Py_SIZE(object); ++n) {
        add(PySequence_Fast_GET_ITEM(object, n), depth + 1);
      }
    } else if (PyDict_Check(object)) {
      key.push_back(nb::int_(nb::len(value)));
      for (const auto& [name, item] : nb::borrow<nb::dict>(value)) {
        key.push_back(nb::borrow(name));
        add(item, depth + 1);
      }
    } else if (is_numpy(value)) {
      leaves.append(value);
    } else if (is_plain(value)) {
      key.push_back(nb::borrow(value));
    } else if (is_record(value)) {
      add(from_package("_trees", "fields_of")(value), depth + 1);
    } else {
      key.push_back(nb::int_(reinterpret_cast<uintptr_t>(object)));
    }
  }

  nb::tuple take_key() {
    auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(key)));
    if (!tuple.is_valid()) throw nb::python_error();
    for (size_t n = 0; n < key.size(); ++n) {
      PyTuple_SET_ITEM(tuple.ptr(), n, key[n].release().ptr());
    }
    return tuple;
  }

  nb::list leaves;
  std::vector<nb::object> key;
};

/// An integer travels as the size of an empty tensor, so it too turns symbolic once it changes.
Tensor to_argument(nb::handle leaf) {
  if (PyLong_CheckExact(leaf.ptr())) return {DType::Bool, {nb::cast<int64_t>(leaf), 0}, {}};
  if (PyFloat_Check(leaf.ptr())) return {{}, std::vector{nb::cast<double>(leaf)}};
  return to_tensor(leaf);
}

/// Thrown when a program that was given no function to trace needs one.
struct NotCompiled {};

/// A Compiled that borrows its Python function for each call. Owning it would hide a reference from
/// the garbage collector, and a model that holds its own compiled step would never be freed.
class Program {
 public:
  Program(std::optional<std::string> device, std::optional<int> threads,
          const DeviceOptions& options)
      : compiled_(jit(trace, {std::move(device), threads, options})) {}

  template <class Result>
  Result with_arguments(Result (Compiled::*method)(const Tensors&) const, nb::handle function,
                        const nb::list& leaves) const {
    Tensors arguments;
    arguments.reserve(leaves.size());
    for (const nb::handle leaf : leaves) arguments.push_back(to_argument(leaf));
    const Released released;
    const Loan loan(function);
    return (compiled_.*method)(arguments);
  }

  /// The last result says which trace served the call, and so which of `finishers` makes its value.
  /// None stands for the one tensor itself, and the type `tuple` for a tuple of all.
  nb::object call(nb::handle function, const nb::list& leaves, const nb::list& finishers) const {
    std::optional<UpdateLock> turn;
    if (updates_arguments_ || compiled_.compile_count() == 0) {
      turn.emplace(
          Variables{turn_},
          "a handler called a function while that was being compiled, or was updating its "
          "arguments: have the handler take note, and make the call once the other has returned");
    }
    Tensors results = with_arguments(&Compiled::operator(), function, leaves);
    const int64_t trace_number = finishers.size() == 1 ? 0 : results.back().item<int64_t>();
    results.pop_back();
    const nb::object finisher = finishers[trace_number];
    if (finisher.is_none()) return to_python(results[0]);
    if (!finisher.is(reinterpret_cast<PyObject*>(&PyTuple_Type))) {
      return finisher(std::move(results), leaves);
    }
    return nb::tuple(nb::cast(std::move(results)));
  }

  void note_updated_arguments() { updates_arguments_ = true; }

  const Compiled& compiled() const { return compiled_; }

 private:
  /// The traced function, or a handler, may call another program in the middle of this one's call.
  struct Loan {
    explicit Loan(nb::handle function) : outer(std::exchange(borrowed, function)) {}
    ~Loan() { borrowed = outer; }

    nb::handle outer;
  };

  static Tensors trace(const Tensors& arguments) {
    if (!borrowed) throw NotCompiled();
    const nb::gil_scoped_acquire acquired;
    return nb::cast<Tensors>(borrowed(arguments));
  }

  static inline thread_local nb::handle borrowed;
  Compiled compiled_;
  /// Calls that may update their arguments take turns, by the lock of a variable that nobody reads.
  const Variable turn_{Tensor(DType::Bool, {0}, {})};
  bool updates_arguments_ = false;
};

/// Each guard is a container, a key and what was found there. See _jit/captures.py.
bool is_unchanged(const nb::list& guards) {
  for (const nb::handle guard : guards) {
    PyObject* place = PyTuple_GET_ITEM(guard.ptr(), 0);
    PyObject* key = PyTuple_GET_ITEM(guard.ptr(), 1);
    PyObject* expected = PyTuple_GET_ITEM(guard.ptr(), 2);
    bool holds = true;
    if (PyCell_Check(place)) {
      holds = PyCell_GET(place) == expected;
    } else if (key == Py_Ellipsis) {
      holds = PyObject_Size(place) == PyLong_AsSsize_t(expected);
    } else if (PyDict_Check(place)) {
      holds = PyDict_GetItem(place, key) == expected;
    } else if (PyList_Check(place)) {
      const Py_ssize_t position = PyLong_AsSsize_t(key);
      holds = position < PyList_GET_SIZE(place) && PyList_GET_ITEM(place, position) == expected;
    } else if (!PyTuple_Check(place)) {
      holds = nb::handle(place).attr("get")(nb::handle(key)).is(expected);
    }
    if (!holds) return false;
  }
  return true;
}

CallDescription describe_call(nb::handle arguments, nb::handle named) {
  CallDescription description;
  description.key.reserve(16);
  description.add(arguments);
  if (nb::len(named) > 0) description.add(named);
  return description;
}

/// The usual call, which finds its program ready. Any other gets NotImplemented.
nb::object call_if_ready(const nb::dict& forms, nb::handle arguments, nb::handle named) {
  static const nb::handle shortcut_name = PyUnicode_InternFromString("shortcut");
  if (runs_inline()) return nb::not_implemented();
  CallDescription description = describe_call(arguments, named);
  const nb::handle form = PyDict_GetItem(forms.ptr(), description.take_key().ptr());
  const nb::object shortcut = form ? nb::getattr(form, shortcut_name) : nb::none();
  const auto part = [&](int n) { return nb::handle(PyTuple_GET_ITEM(shortcut.ptr(), n)); };
  if (shortcut.is_none() || !is_unchanged(nb::borrow<nb::list>(part(0)))) {
    return nb::not_implemented();
  }
  try {
    return nb::cast<const Program&>(part(1)).call({}, description.leaves,
                                                  nb::borrow<nb::list>(part(2)));
  } catch (const NotCompiled&) {
    return nb::not_implemented();
  }
}

nb::list describe(const std::vector<KernelProfile>& kernels) {
  nb::list rows;
  for (const KernelProfile& kernel : kernels) {
    rows.append(nb::make_tuple(kernel.name, kernel.operations, kernel.seconds,
                               kernel.floating_point_operations, kernel.bytes, kernel.fallback));
  }
  return rows;
}

}  // namespace

void bind_jit(nb::module_& module) {
  nb::class_<Program>(module, "_Program")
      .def(nb::init<std::optional<std::string>, std::optional<int>, const DeviceOptions&>(),
           "device"_a.none(), "threads"_a.none(), "options"_a)
      .def("call", &Program::call)
      .def("note_updated_arguments", &Program::note_updated_arguments)
      .def("explain",
           [](const Program& self, nb::handle function, const nb::list& leaves) {
             return self.with_arguments(&Compiled::explain, function, leaves);
           })
      .def("peak_memory",
           [](const Program& self, nb::handle function, const nb::list& leaves) {
             return self.with_arguments(&Compiled::peak_memory, function, leaves);
           })
      .def("profile",
           [](const Program& self, nb::handle function, const nb::list& leaves) {
             return describe(self.with_arguments(&Compiled::profile, function, leaves));
           })
      .def("redirect", [](const Program& self, const Variable& from,
                          const Variable& to) { self.compiled().redirect(from, to); })
      .def_prop_ro("compile_count",
                   [](const Program& self) { return self.compiled().compile_count(); });
  module.def("_describe_call", [](nb::handle arguments, nb::handle named) {
    CallDescription description = describe_call(arguments, named);
    return nb::make_tuple(description.leaves, description.take_key());
  });
  module.def("_call_if_ready", &call_if_ready);
  module.def("_freeze",
             [](const Variables& variables) { without_gil([&] { freeze(variables); }); });
  module.def("_is_frozen", [](const Variable& variable) { return variable.is_frozen(); });
  module.def("_is_size", &is_size, "value"_a.none());
  module.def("_is_unchanged", &is_unchanged);
  module.def("_runs_inline", &runs_inline);
  bind_scope<DeviceScope, std::string, DeviceOptions>(module, "_DeviceScope");
  bind_scope<NanCheck, std::function<std::string()>>(module, "_NanCheck");

  module.def("_eval", [](const Tensors& tensors) { without_gil([&] { eval(tensors); }); });
  module.def("_explain",
             [](const Tensors& tensors) { return without_gil([&] { return explain(tensors); }); });
  module.def("_lower", &lower);
  module.def("_inspect", &inspect);
  module.def("compile_count", &compile_count,
             "How many programs this process has compiled for `jit` and for lazy tensors.");
  module.def("primitives", &primitives,
             "The names of the primitives that every operator comes down to.");
}

}  // namespace plait::python
