#include <array>

#include "binding.h"
// This needs Python.h first.
#include "structmember.h"

// nanobind answers arguments that fit no overload with a list of all signatures, and has no hook
// for that. So each function's vectorcall slot is given a wrapper, which costs one jump.

namespace plait::python {
namespace {

/// nanobind has a few dispatchers, which all its functions share.
std::array<vectorcallfunc, 8> dispatchers{};

void explain_failure(nb::handle function, PyObject* const* arguments, size_t flags,
                     nb::handle keywords) {
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) return;
  nb::python_error original;
  try {
    const size_t count = PyVectorcall_NARGS(flags) + (keywords ? nb::len(keywords) : 0);
    nb::list values;
    for (PyObject* value : std::span(arguments, count)) values.append(nb::handle(value));
    const nb::object sentence = from_package("_wrong_arguments", "explain")(
        original.value(), function, values, keywords ? keywords : nb::tuple());
    if (!sentence.is_none()) return PyErr_SetObject(PyExc_TypeError, sentence.ptr());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The list of signatures is better than no message.
  }
  original.restore();
}

template <size_t Number>
PyObject* explaining(PyObject* function, PyObject* const* arguments, size_t flags,
                     PyObject* keywords) {
  PyObject* result = dispatchers[Number](function, arguments, flags, keywords);
  if (result == nullptr) explain_failure(function, arguments, flags, keywords);
  return result;
}

constexpr std::array wrappers{explaining<0>, explaining<1>, explaining<2>, explaining<3>,
                              explaining<4>, explaining<5>, explaining<6>, explaining<7>};

/// Gives null for anything but a function of nanobind's.
vectorcallfunc* find_vectorcall_slot(nb::handle function) {
  const auto* member =
      static_cast<const PyMemberDef*>(PyType_GetSlot(Py_TYPE(function.ptr()), Py_tp_members));
  for (; member != nullptr && member->name != nullptr; ++member) {
    if (std::string_view(member->name) == "__vectorcalloffset__" &&
        nb::hasattr(function, "__nb_signature__")) {
      return reinterpret_cast<vectorcallfunc*>(reinterpret_cast<char*>(function.ptr()) +
                                               member->offset);
    }
  }
  return nullptr;
}

void wrap_dispatcher(vectorcallfunc& slot) {
  if (std::ranges::count(wrappers, slot) > 0) return;
  auto* known = std::ranges::find_if(
      dispatchers, [&](vectorcallfunc entry) { return entry == nullptr || entry == slot; });
  if (known == dispatchers.end()) return;
  *known = std::exchange(slot, wrappers[known - dispatchers.begin()]);
}

}  // namespace

void explain_wrong_arguments(nb::handle scope) {
  for (const nb::handle member : scope.attr("__dict__").attr("values")()) {
    if ((member.is_type() && nb::type_check(member)) || PyModule_Check(member.ptr()) != 0) {
      explain_wrong_arguments(member);
    } else if (vectorcallfunc* slot = find_vectorcall_slot(member)) {
      wrap_dispatcher(*slot);
    }
  }
}

}  // namespace plait::python
