#include <nanobind/stl/complex.h>

#include "binding.h"
#include "plait/creation.h"
#include "plait/jit.h"
#include "plait/types.h"

namespace plait::python {
namespace {

/// These are never released, as the module never is.
nb::handle size_class() {
  static const nb::handle type = from_package("_numbers", "Size").release();
  return type;
}

nb::handle number_class() {
  static const nb::handle type = from_package("_numbers", "Number").release();
  return type;
}

bool is_sequence(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

std::optional<int64_t> integer_from(nb::handle value) {
  int64_t number = 0;
  if (PyBool_Check(value.ptr()) || nb::isinstance<Variable>(value)) return std::nullopt;
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  if (!index) PyErr_Clear();
  return index && nb::try_cast(index, number) ? std::optional(number) : std::nullopt;
}

}  // namespace

nb::object from_package(const char* module, const char* name) {
  expect_exit();
  return nb::module_::import_((std::string("plait.") + module).c_str()).attr(name);
}

bool is_numpy(nb::handle value) {
  static const nb::handle types = from_package("_arrays", "NUMPY_TYPES").release();
  return nb::isinstance(value, types) && !PyFloat_Check(value.ptr()) &&
         !PyComplex_Check(value.ptr());
}

Tensor to_tensor(nb::handle value) {
  expect_exit();
  if (nb::isinstance<Variable>(value)) return nb::inst_ptr<Variable>(value)->value();
  return nb::cast<Variable&>(from_package("_arrays", "asarray")(value)).value();
}

Tensors to_tensors(const nb::args& values) {
  Tensors tensors;
  for (const nb::handle value : values) tensors.push_back(to_tensor(value));
  return tensors;
}

std::optional<Tensor> tensor_from(nb::handle value) {
  PyObject* object = value.ptr();
  const bool is_tensor = nb::isinstance<Variable>(value) || PyFloat_Check(object) ||
                         PyLong_Check(object) || PyComplex_Check(object) ||
                         value.type().is(number_class()) || value.type().is(size_class()) ||
                         is_numpy(value);
  return is_tensor ? std::optional(to_tensor(value)) : std::nullopt;
}

std::optional<Operand> operand_from(nb::handle value) {
  PyObject* object = value.ptr();
  if (nb::isinstance<Variable>(value)) return to_tensor(value);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyComplex_Check(object)) return nb::cast<std::complex<double>>(value);
  if (PyLong_Check(object)) {
    if (int64_t number = 0; nb::try_cast(value, number)) return number;
    if (uint64_t number = 0; nb::try_cast(value, number)) return number;
    return std::nullopt;
  }
  if (value.type().is(size_class())) return *size_from(value);
  if (value.type().is(number_class())) return Operand::Deferred{to_tensor(value.attr("tensor"))};
  if (PyUnicode_Check(object) || is_numpy(value)) return to_tensor(value);
  return std::nullopt;
}

std::optional<Size> size_from(nb::handle value) {
  if (value.type().is(size_class())) return nb::cast<Formula&>(value.attr("formula")).size;
  if (const std::optional<int64_t> number = integer_from(value)) return *number;
  return std::nullopt;
}

std::optional<SizeList> size_list_from(nb::handle value) {
  if (const std::optional<Size> size = size_from(value)) return SizeList{*size};
  if (nb::isinstance<Variable>(value) || is_numpy(value)) {
    const Tensor sizes = to_tensor(value);
    return sizes.ndim() == 1 ? std::optional(shape_from_tensor(sizes)) : std::nullopt;
  }
  if (!is_sequence(value)) return std::nullopt;
  SizeList sizes;
  for (const nb::handle item : value) {
    const std::optional<Size> size = size_from(item);
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

std::optional<Axes> axes_from(nb::handle value) {
  if (value.is_none()) return Axes();
  if (const std::optional<int64_t> axis = integer_from(value)) return *axis;
  if (!is_sequence(value) && !PyRange_Check(value.ptr())) return std::nullopt;
  std::vector<int64_t> axes;
  for (const nb::handle item : value) {
    const std::optional<int64_t> axis = integer_from(item);
    if (!axis) return std::nullopt;
    axes.push_back(*axis);
  }
  return axes;
}

std::optional<DType> dtype_from(nb::handle value) {
  // NumPy would take None for float64, and any object with a dtype for that.
  if (value.is_none() || nb::isinstance<Variable>(value)) return std::nullopt;
  return dtype_from_name(nb::cast<std::string>(from_package("_dtypes", "type_name")(value)));
}

nb::object to_python(const Tensor& tensor) {
  expect_exit();
  return nb::cast(Variable(tensor));
}

nb::object to_python(const Size& size) {
  return size.is_symbolic() ? size_class()(Formula{size}) : nb::int_(size.value());
}

nb::object to_python(const SizeList& sizes) {
  nb::list list;
  for (const Size& size : sizes) list.append(to_python(size));
  return nb::tuple(list);
}

nb::object to_python(DType dtype) {
  return from_package("_dtypes", "numpy_type")(std::string(dtype_name(dtype)));
}

}  // namespace plait::python
