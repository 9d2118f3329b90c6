#include "plait/jit.h"

#include "binding.h"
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
        add(PyList_Check(object) ? PyList_GetItem(object, n) : PyTuple_GetItem(object, n),
            depth + 1);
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
      PyTuple_SetItem(tuple.ptr(), n, key[n].release().ptr());
    }
    return tuple;
  }

  nb::list leaves;
  std::vector<nb::object> key;
};

/// Each guard is a container, a key and what was found there. See _jit/captures.py.
bool is_unchanged(const nb::list& guards) {
  static const nb::handle cell_type =
      nb::object(nb::module_::import_("types").attr("CellType")).release();
  static const nb::handle cell_contents = PyUnicode_InternFromString("cell_contents");
  for (const nb::handle guard : guards) {
    PyObject* place = PyTuple_GetItem(guard.ptr(), 0);
    PyObject* key = PyTuple_GetItem(guard.ptr(), 1);
    PyObject* expected = PyTuple_GetItem(guard.ptr(), 2);
    bool holds = true;
    if (nb::handle(place).type().is(cell_type)) {
      holds = nb::getattr(place, cell_contents, nb::handle()).is(expected);
    } else if (key == Py_Ellipsis) {
      holds = PyObject_Size(place) == PyLong_AsSsize_t(expected);
    } else if (PyDict_Check(place)) {
      holds = PyDict_GetItem(place, key) == expected;
    } else if (PyList_Check(place)) {
      const Py_ssize_t position = PyLong_AsSsize_t(key);
      holds = position < PyList_Size(place) && PyList_GetItem(place, position) == expected;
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

/// The usual call, which finds its specialisation ready. Any other gets NotImplemented.
nb::object call_if_ready(nb::handle program, const nb::dict& shortcuts, nb::handle arguments,
                         nb::handle named) {
  if (runs_inline()) return nb::not_implemented();
  CallDescription description = describe_call(arguments, named);
  const auto shortcut = nb::borrow(PyDict_GetItem(shortcuts.ptr(), description.take_key().ptr()));
  const auto part = [&](int n) { return nb::handle(PyTuple_GetItem(shortcut.ptr(), n)); };
  if (!shortcut.is_valid() || !is_unchanged(nb::borrow<nb::list>(part(0)))) {
    return nb::not_implemented();
  }
  return run_if_compiled(program, nb::borrow<nb::bytes>(part(1)), description.leaves, part(2));
}

}  // namespace

void bind_jit(nb::module_& module) {
  module.def("_describe_call", [](nb::handle arguments, nb::handle named) {
    CallDescription description = describe_call(arguments, named);
    return nb::make_tuple(description.leaves, description.take_key());
  });
  module.def("_call_if_ready", &call_if_ready);
  module.def("_freeze", &freeze, Unlocked());
  module.def("_is_frozen", [](const Variable& variable) { return variable.is_frozen(); });
  module.def("_is_size", &is_size, "value"_a.none());
  module.def("_is_unchanged", &is_unchanged);
  module.def("_runs_inline", &runs_inline);
  bind_scope<DeviceScope, std::string, DeviceOptions>(module, "_DeviceScope");
  bind_scope<NanCheck, std::function<std::string()>>(module, "_NanCheck");

  module.def("_eval", &eval, Unlocked());
  module.def("_explain", &explain, Unlocked());
  module.def("_lower", &lower);
  module.def("_inspect", &inspect);
  module.def("compile_count", &compile_count,
             "How often this process has compiled a model, a `jit` function or lazy tensors.");
  module.def("primitives", &primitives,
             "The names of the primitives that every operator comes down to.");
}

}  // namespace plait::python
