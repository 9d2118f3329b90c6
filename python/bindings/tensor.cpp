#include <algorithm>
#include <numeric>

#include "binding.h"
#include "plait/debug.h"
#include "plait/jit.h"

// The Tensor class, and its memory. Arrays cross as plain bytes, so NumPy is handled in Python.

namespace plait::python {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Tensor from_bytes(DType dtype, const std::vector<int64_t>& shape, const Bytes& data, bool copy) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(data.data(), data.size()));
  if (copy) return {dtype, shape, bytes};
  return Tensor::borrow(dtype, shape, bytes, std::make_shared<Bytes>(data));
}

/// A view holds the value, not the variable, so that a later assignment leaves it alone.
std::pair<std::span<std::byte>, nb::capsule> share(const Tensor& tensor) {
  const std::span<const std::byte> bytes = without_gil([&] { return tensor.bytes(); });
  return {{const_cast<std::byte*>(bytes.data()), bytes.size()}, owner_of(tensor)};
}

nb::object export_dlpack(const Tensor& tensor) {
  const nb::dlpack::dtype dtype = dlpack_type(tensor.dtype());
  const auto [bytes, owner] = share(tensor);
  const std::vector<int64_t> sizes = tensor.shape();
  const std::vector<size_t> shape(sizes.begin(), sizes.end());
  return nb::cast(nb::ndarray<nb::array_api, nb::ro>(bytes.data(), shape.size(), shape.data(),
                                                     owner, nullptr, dtype));
}

/// NumPy's own import knows no bfloat16, so that comes as uint16, with a flag.
nb::tuple import_dlpack(const nb::ndarray<nb::ro, nb::device::cpu>& array) {
  const bool is_bfloat = array.dtype() == dlpack_type(DType::BFloat16);
  const std::vector<size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return nb::make_tuple(nb::ndarray<nb::numpy, nb::ro>(
                            array.data(), shape.size(), shape.data(), owner_of(array),
                            array.stride_ptr(), is_bfloat ? nb::dtype<uint16_t>() : array.dtype()),
                        is_bfloat);
}

void bind_memory(nb::module_& module) {
  module.def("_from_bytes", &from_bytes, "dtype"_a, "shape"_a, "data"_a.noconvert(), "copy"_a);
  module.def("_from_strings",
             [](const std::vector<int64_t>& shape, const std::vector<std::string>& strings) {
               return Tensor(shape, strings);
             });
  module.def("_bytes", [](const Tensor& tensor) {
    const auto [bytes, owner] = share(tensor);
    return nb::ndarray<nb::numpy, uint8_t>(bytes.data(), {bytes.size()}, owner);
  });
  module.def("_strings", [](const Tensor& tensor) { return tensor.strings(); }, Unlocked());
  module.def("_export_dlpack", &export_dlpack);
  module.def("_import_dlpack", &import_dlpack, "array"_a.noconvert());
  module.def("_placed", &placed, "tensor"_a, "device"_a.none());
  module.def("_is_traced", [](const Tensor& tensor) { return tensor.is_traced(); });
  module.def("_summary", nb::overload_cast<const Tensor&>(&to_string), Unlocked());
  module.def("_value", [](const Tensor& tensor) { return tensor; });
  module.def("_assign", [](const Variable& variable, const Tensor& value) {
    write_to(variable, [&](const Tensor& /*old*/) { return value; });
  });
  module.def("_unborrowed", &unborrowed, Unlocked());
  module.def("_same_value", [](const Tensor& left, const Tensor& right) { return left.is(right); });
  module.def("_place_number", [](const Variable& variable) {
    return reinterpret_cast<uintptr_t>(variable.place());
  });
  module.def("_same_place",
             [](const Variable& left, const Variable& right) { return left.is(right); });
}

void bind_formula(nb::module_& module) {
  nb::class_<Formula>(module, "_Formula")
      .def("value", [](const Formula& formula) { return formula.size.value(); })
      .def("__str__", [](const Formula& formula) { return to_string(formula.size); });
  module.def("_combine_sizes", [](char operation, const Size& left, const Size& right) {
    switch (operation) {
      case '+': return left + right;
      case '-': return left - right;
      case '*': return left * right;
      case '/': return left / right;
      default: return left % right;
    }
  });
  module.def("_sizes_equal", [](const Size& left, const Size& right) { return left == right; });
  module.def("_size_at_least", [](const Size& left, const Size& right) { return left >= right; });
}

/// Gives the class a method that a function of the Python package carries out.
void delegate(TensorClass& tensor, const char* name, const char* function, const char* signature,
              const char* doc = "") {
  const auto method = [function](nb::handle self, const nb::args& arguments,
                                 const nb::kwargs& named) {
    return from_package("_arrays", function)(self, *arguments, **named);
  };
  tensor.def(name, method, nb::sig(signature), doc);
}

void bind_protocols(TensorClass& tensor) {
  delegate(tensor, "__array__", "as_numpy",
           "def __array__(self, dtype: numpy.typing.DTypeLike | None = None, copy: bool | None = "
           "None) -> numpy.typing.NDArray[typing.Any]");
  delegate(tensor, "__dlpack__", "to_dlpack",
           "def __dlpack__(self, **options: typing.Any) -> typing.Any");
  delegate(tensor, "__array_namespace__", "namespace",
           "def __array_namespace__(self, *, api_version: str | None = None) -> typing.Any");
  delegate(tensor, "__repr__", "represent", "def __repr__(self) -> str");
  delegate(tensor, "__str__", "show", "def __str__(self) -> str");
  delegate(tensor, "__format__", "format_tensor",
           "def __format__(self, specification: str, /) -> str");
  delegate(tensor, "__reduce__", "reduce", "def __reduce__(self) -> tuple[typing.Any, ...]");
  delegate(tensor, "__bool__", "to_bool", "def __bool__(self) -> bool");
  delegate(tensor, "__int__", "to_int", "def __int__(self) -> int");
  delegate(tensor, "__index__", "to_index", "def __index__(self) -> int");
  delegate(tensor, "__float__", "to_float", "def __float__(self) -> float");
  delegate(tensor, "__complex__", "to_complex", "def __complex__(self) -> complex");
  delegate(tensor, "__round__", "to_rounded",
           "def __round__(self, digits: int | None = None, /) -> typing.Any");
  delegate(tensor, "__contains__", "contains",
           "def __contains__(self, value: TensorLike, /) -> bool");
  delegate(tensor, "item", "item", "def item(self) -> typing.Any",
           "The only element, as a Python value.");
  delegate(tensor, "tolist", "to_list", "def tolist(self) -> typing.Any",
           "The elements, as nested lists.");
  delegate(tensor, "__dlpack_device__", "dlpack_device",
           "def __dlpack_device__(self) -> tuple[int, int]");
  delegate(tensor, "__deepcopy__", "deep_copy",
           "def __deepcopy__(self, memo: dict[typing.Any, typing.Any], /) -> Tensor");
  tensor.def("__copy__", &Variable::value);
  // NumPy's operators then leave `array + tensor` to the tensor.
  tensor.attr("__array_priority__") = 100;
}

int64_t length_of(const Variable& self) {
  if (self.value().ndim() == 0) throw nb::type_error("a tensor of rank 0 has no length");
  return self.value().size(0).value();
}

}  // namespace

nb::dlpack::dtype dlpack_type(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const std::string_view name = dtype_name(dtype);
  if (bit_width(dtype) < 8 || name.starts_with("float8") || dtype == DType::String) {
    throw nb::buffer_error(("DLPack cannot hold " + std::string(name)).c_str());
  }
  const std::pair<std::string_view, nb::dlpack::dtype_code> codes[] = {
      {"bool", Bool},   {"int", Int},       {"uint", UInt},
      {"float", Float}, {"bfloat", Bfloat}, {"complex", Complex}};
  const auto* found =
      std::ranges::find_if(codes, [&](const auto& code) { return name.starts_with(code.first); });
  return {static_cast<uint8_t>(found->second), static_cast<uint8_t>(bit_width(dtype)), 1};
}

TensorClass bind_tensor(nb::module_& module) {
  TensorClass tensor(
      module, "Tensor", nb::is_weak_referenceable(),
      "A lazy array. Operators record what to compute, and reading elements computes it.\n\n"
      "`x += y` and `x[i] = y` give this object a new value. Tensors that were made from it,\n"
      "and NumPy's views of it, keep the old one. A write to a slice of it reaches it too.");
  tensor
      .def_prop_ro(
          "dtype", [](const Variable& self) { return self.value().dtype(); },
          "The element type, as NumPy's dtype.")
      .def_prop_ro(
          "shape", [](const Variable& self) { return self.value().sizes(); },
          "The size of each axis. Inside `jit`, one that changes between calls is symbolic.")
      .def_prop_ro(
          "ndim", [](const Variable& self) { return self.value().ndim(); }, "The number of axes.")
      .def_prop_ro(
          "size",
          [](const Variable& self) {
            const SizeList sizes = self.value().sizes();
            return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies<>());
          },
          "The number of elements.")
      .def_prop_ro(
          "device",
          [](const Variable& self) { return without_gil([&] { return device_of(self); }); },
          "The GPU that holds it or what it is to be computed from, or else 'cpu'.")
      .def(
          "to_device",
          [](const Variable& self, nb::handle device, nb::handle /*stream*/) {
            return placed(self, device);
          },
          "device"_a, nb::kw_only(), "stream"_a = nb::none(), "The same value on `device`.")
      .def("__len__", &length_of);
  bind_protocols(tensor);
  bind_memory(module);
  bind_formula(module);
  return tensor;
}

}  // namespace plait::python
