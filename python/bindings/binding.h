#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <filesystem>
#include <optional>

#include "plait/cancellation.h"
#include "plait/gguf.h"
#include "plait/operand.h"
#include "plait/threads.h"
#include "plait/types.h"

// What the files of the extension share, such as how Plait's types cross to and from Python.

namespace nb = nanobind;

namespace plait::python {

using namespace nb::literals;

/// Python's tensors can be assigned to, so each is a Variable.
using TensorClass = nb::class_<Variable>;

/// The argument `dtype=float`, which stands for the default float type at the time of the call.
inline auto default_float() {
  return "dtype"_a.sig("float") = nb::handle(reinterpret_cast<PyObject*>(&PyFloat_Type));
}

/// Anything that `asarray` takes.
Tensor to_tensor(nb::handle value);
Tensors to_tensors(const nb::args& values);

/// These two functions apply a `device=` argument. Given None, `placed_like` follows `model`.
Tensor placed(const Tensor& tensor, nb::handle device);
Tensor placed_like(const Tensor& tensor, nb::handle device, const Tensor& model);

/// The interpreter's lock must not be held while computing or waiting: other threads of the same
/// program may call back into Python. In the main thread, Ctrl-C still stops the work.
class Released {
 public:
  Released();

 private:
  /// Counts the threads that an exit must stop before it destroys what they use.
  struct Busy {
    Busy();
    ~Busy();
  };

  const CancellationScope polling_;
  const nb::gil_scoped_release released_;
  const NoForkScope no_fork_;
  const Busy busy_;
};

/// Makes it safe for the interpreter to end this thread while it is inside the extension.
void expect_exit();

template <class Action>
auto without_gil(const Action& action) {
  const Released released;
  return action();
}

/// Releases the lock for a whole bound function.
using Unlocked = nb::call_guard<Released>;

/// Each conversion gives nothing if `value` is not of its kind.
std::optional<Tensor> tensor_from(nb::handle value);
std::optional<Operand> operand_from(nb::handle value);
std::optional<Size> size_from(nb::handle value);
std::optional<SizeList> size_list_from(nb::handle value);
std::optional<Axes> axes_from(nb::handle value);
std::optional<DType> dtype_from(nb::handle value);

nb::object to_python(const Tensor& tensor);
nb::object to_python(const Size& size);
nb::object to_python(const SizeList& sizes);
nb::object to_python(DType dtype);
nb::dict metadata_to_python(const GgufMetadata& metadata);
nb::list profile_to_python(const std::vector<KernelProfile>& kernels);

/// A Size that is not a plain number. Python's `Size` holds one.
struct Formula {
  Size size;
};

/// Something from a module of the package, such as "_arrays".
nb::object from_package(const char* module, const char* name);

/// Whether `value` is a NumPy array, or a NumPy scalar that is not also a Python number.
bool is_numpy(nb::handle value);

nb::dlpack::dtype dlpack_type(DType dtype);
DType type_from_dlpack(nb::dlpack::dtype given);

/// Raises the audit event that Python's `open` would, for a file that C++ is about to read.
void report_reading(const std::filesystem::path& path);

/// Binds a C++ scope as an object with `close`, for a context manager to hold.
template <class Scope, class... Arguments>
void bind_scope(nb::module_& module, const char* name) {
  using Holder = std::optional<Scope>;
  struct Open {
    Holder scope;
  };
  nb::class_<Open>(module, name)
      .def("__init__",
           [](Open* self, const Arguments&... arguments) {
             new (self) Open{Holder(std::in_place, arguments...)};
           })
      .def("close", [](Open& self) { self.scope.reset(); });
}

/// Keeps a copy of `value` alive for as long as the capsule is.
template <class T>
nb::capsule owner_of(const T& value) {
  return nb::capsule(new T(value), [](void* held) noexcept { delete static_cast<T*>(held); });
}

/// Assigns what `update` makes of the variable's value, as one step for other threads.
void write_to(const Variable& target, const std::function<Tensor(const Tensor&)>& update);

/// Marks a tensor, or each of a sequence, as what NumPy would give as a view of `base`.
void mark_views(nb::handle views, nb::handle base);

/// For a binding whose result is a view of its first argument.
struct ViewOfFirst {
  static void precall(PyObject** /*arguments*/, size_t /*count*/, nb::detail::cleanup_list*) {}
  static void postcall(PyObject** arguments, size_t /*count*/, nb::handle result) {
    if (result) mark_views(result, arguments[0]);
  }
};
using GivesView = nb::call_policy<ViewOfFirst>;

/// Whether Python is reading `x[i]` for a statement such as `x[i] += y`, which writes it back.
bool is_augmented_subscript();

/// Calls a `_Program` as its method `call` does, but gives NotImplemented rather than trace.
nb::object run_if_compiled(nb::handle program, const nb::bytes& key, const nb::list& leaves,
                           nb::handle turn);

/// Has all functions and methods under `scope` answer arguments that fit no overload with one
/// sentence.
void explain_wrong_arguments(nb::handle scope);

/// Makes a class with `collections.namedtuple`, which lives as long as the process.
inline nb::handle named_tuple(const char* name, const std::vector<const char*>& fields) {
  return nb::module_::import_("collections").attr("namedtuple")(name, fields).release();
}

TensorClass bind_tensor(nb::module_& module);
void bind_types(nb::module_& module, TensorClass& tensor);
void bind_elementwise(nb::module_& module, TensorClass& tensor);
void bind_manipulation(nb::module_& module, TensorClass& tensor);
void bind_indexing(nb::module_& module, TensorClass& tensor);
void bind_reductions(nb::module_& module);
void bind_linear_algebra(nb::module_& module, TensorClass& tensor);
void bind_methods(nb::module_& module, TensorClass& tensor);
void bind_linalg(nb::module_& module);
void bind_statistics(nb::module_& module);
void bind_creation(nb::module_& module);
void bind_sorting(nb::module_& module);
void bind_random(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_images(nb::module_& module);
void bind_fft(nb::module_& module);
void bind_special(nb::module_& module);
void bind_training(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_threads(nb::module_& module);
void bind_open_files(nb::module_& module);
void bind_model(nb::module_& module);
void bind_program(nb::module_& module);
void bind_jit(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_packed_matrix(nb::module_& module);
void bind_lm(nb::module_& module);

/// A type caster made of one of the functions above and `to_python`.
template <class T, std::optional<T> (*From)(nb::handle)>
struct Caster {
  using Value = T;
  template <class U>
  using Cast = nb::detail::movable_cast_t<U>;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle source, uint32_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    try {
      value = From(source);
    } catch (const std::exception&) {
      return false;
    }
    return value.has_value();
  }

  static nb::handle from_cpp(const T& source, nb::rv_policy /*policy*/,
                             nb::detail::cleanup_list* /*cleanup*/) noexcept {
    try {
      return to_python(source).release();
    } catch (const std::exception&) {
      return {};
    }
  }

  explicit operator T*() { return &*value; }
  explicit operator T&() { return *value; }
  explicit operator T&&() { return std::move(*value); }

  std::optional<T> value;
};

}  // namespace plait::python

#define PLAIT_CASTER(Type, from, accepted, returned)              \
  template <>                                                     \
  struct nb::detail::type_caster<plait::Type>                     \
      : plait::python::Caster<plait::Type, plait::python::from> { \
    static constexpr auto Name = io_name(accepted, returned);     \
  }

PLAIT_CASTER(Tensor, tensor_from, "TensorLike", "Tensor");
PLAIT_CASTER(Operand, operand_from, "TensorLike | complex", "Tensor");
PLAIT_CASTER(Size, size_from, "typing.SupportsIndex", "int");
PLAIT_CASTER(SizeList, size_list_from, "ShapeLike", "tuple[int, ...]");
PLAIT_CASTER(Axes, axes_from, "int | collections.abc.Sequence[int]", "tuple[int, ...]");
PLAIT_CASTER(DType, dtype_from, "numpy.typing.DTypeLike", "numpy.dtype[typing.Any]");
