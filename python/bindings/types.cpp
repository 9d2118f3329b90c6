#include "plait/types.h"

#include "binding.h"
#include "plait/creation.h"
#include "plait/quantization.h"

namespace plait::python {
namespace {

/// The element type of a tensor, or the type itself.
DType type_named_by(nb::handle value) {
  if (const std::optional<Tensor> tensor = tensor_from(value)) return tensor->dtype();
  if (const std::optional<DType> dtype = dtype_from(value)) return *dtype;
  throw nb::type_error("expected a tensor or an element type");
}

DType result_type_of(const nb::args& arguments) {
  std::vector<Operand> operands;
  for (const nb::handle argument : arguments) {
    // Here a string is the name of a type.
    const std::optional<Operand> operand =
        nb::isinstance<nb::str>(argument) ? std::nullopt : operand_from(argument);
    operands.push_back(operand ? *operand : zeros({}, type_named_by(argument)));
  }
  return result_type(operands);
}

/// Tuples may nest deeper than the stack would allow a recursion to go.
bool is_of_kind(DType dtype, nb::handle kind) {
  bool is_any = false;
  for (std::vector<nb::handle> pending{kind}; !pending.empty();) {
    const nb::handle next = pending.back();
    pending.pop_back();
    if (nb::isinstance<nb::tuple>(next)) {
      for (Py_ssize_t n = PyTuple_Size(next.ptr()) - 1; n >= 0; --n) {
        pending.emplace_back(PyTuple_GetItem(next.ptr(), n));
      }
    } else if (nb::isinstance<nb::str>(next)) {
      is_any |= isdtype(dtype, nb::cast<std::string>(next));
    } else {
      is_any |= dtype == type_named_by(next);
    }
  }
  return is_any;
}

void bind_limits(nb::module_& module) {
  nb::class_<FloatInfo>(module, "FloatInfo", "The limits of a float type.")
      .def_ro("bits", &FloatInfo::bits)
      .def_ro("eps", &FloatInfo::eps)
      .def_ro("max", &FloatInfo::max)
      .def_ro("min", &FloatInfo::min)
      .def_ro("smallest_normal", &FloatInfo::smallest_normal)
      .def_ro("dtype", &FloatInfo::dtype);
  nb::class_<IntegerInfo>(module, "IntegerInfo", "The limits of an integer type.")
      .def_ro("bits", &IntegerInfo::bits)
      .def_ro("max", &IntegerInfo::max)
      .def_ro("min", &IntegerInfo::min)
      .def_ro("dtype", &IntegerInfo::dtype);
  module.def(
      "finfo", [](nb::handle type) { return finfo(type_named_by(type)); }, "type"_a,
      "The limits of a float type, or of each part of a complex one.");
  module.def(
      "iinfo", [](nb::handle type) { return iinfo(type_named_by(type)); }, "type"_a,
      "The limits of an integer type.");
}

}  // namespace

void bind_types(nb::module_& module, TensorClass& tensor) {
  module.def(
      "astype",
      [](const Variable& x, DType dtype, bool copy, nb::handle device) {
        const Tensor moved = placed(x, device);
        if (!copy && moved.dtype() == dtype && moved.is(x)) return nb::find(x);
        const Tensor converted = astype(moved, dtype);
        return to_python(copy ? without_gil([&] { return unborrowed(converted); }) : converted);
      },
      "x"_a, "dtype"_a, nb::kw_only(), "copy"_a = true, "device"_a = nb::none(),
      nb::sig("def astype(x: Tensor, dtype: numpy.typing.DTypeLike, *, copy: bool = True, "
              "device: object = None) -> Tensor"),
      "Converts each element. Floats round to nearest, and saturate on their way to integers.");
  tensor.def(
      "astype", [](const Variable& x, DType dtype) { return unborrowed(astype(x, dtype)); },
      "dtype"_a, Unlocked(), "Converts each element.");
  module.def("result_type", result_type_of,
             "The type that these tensors, element types and numbers are promoted to.");
  module.def(
      "can_cast", [](nb::handle from, DType to) { return can_cast(type_named_by(from), to); },
      "from_"_a, "to"_a, "Whether `to` is of the same kind and holds every value of `from_`.");
  module.def(
      "isdtype", is_of_kind, "dtype"_a, "kind"_a,
      R"(Whether `dtype` is of a kind: a name such as "real floating", a type, or a tuple.)");
  bind_limits(module);
  module.def(
      "default_dtype", &default_dtype,
      "The type of Python's floats where nothing else decides, and of new tensors and layers.");
  module.def("set_default_dtype", &set_default_dtype, "dtype"_a,
             "Makes float32 or float64 the default, for all threads. ONNX models, PyTorch's graphs "
             "and language models keep their own types.");
  bind_scope<DefaultDtypeScope, DType>(module, "_DefaultDtypeScope");

  module.def("quantize", &quantize, "x"_a, "scale"_a, "zero_point"_a = nb::none(), nb::kw_only(),
             "dtype"_a = nb::none(), "axis"_a = -1, "block_size"_a = 0,
             R"(The codes round(x / scale) + zero_point, with ties to even and saturating.

Their type is `dtype`, or else that of the zero point, or else int8. The scale and the zero point
are shared as for `dequantize`.)");
  module.def("dequantize", &dequantize, "codes"_a, "scale"_a, "zero_point"_a = nb::none(),
             nb::kw_only(), "axis"_a = -1, "block_size"_a = 0,
             R"((codes - zero_point) * scale, in the type of the scale.

A scale or zero point of one element serves the whole tensor, and a vector has one for each position
along `axis`. With a `block_size`, it has the shape of the codes, but one element for each block
along `axis`. A zero point has the type of the codes, or is an int. If the operands are frozen, a
product in a compiled function reads the codes packed.)");
}

}  // namespace plait::python
