#include <bit>

#include "binding.h"
#include "plait/elementwise.h"
#include "plait/indexing.h"
#include "plait/jit.h"
#include "plait/memory.h"

// Devices and their memory, and DLPack for the tensors on CUDA ones.

namespace plait::python {
namespace {

std::string cuda_name(int number) { return "cuda:" + std::to_string(number); }

Tensor import_cuda(const nb::ndarray<nb::ro>& array) {
  return borrow_cuda(cuda_name(array.device_id()), type_from_dlpack(array.dtype()),
                     {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                     {array.stride_ptr(), array.stride_ptr() + array.ndim()}, array.data(),
                     std::make_shared<nb::ndarray<nb::ro>>(array));
}

nb::object export_cuda(const Tensor& tensor, int number, intptr_t stream) {
  const nb::dlpack::dtype dtype = dlpack_type(tensor.dtype());
  const auto address =
      without_gil([&] { return share_cuda(tensor, std::bit_cast<void*>(stream)); });
  const std::vector<int64_t> sizes = tensor.shape();
  const std::vector<size_t> shape(sizes.begin(), sizes.end());
  return nb::cast(nb::ndarray<nb::array_api, nb::ro>(address.get(), shape.size(), shape.data(),
                                                     owner_of(address), nullptr, dtype,
                                                     nb::device::cuda::value, number));
}

Tensor own_copy(const Tensor& tensor) {
  const DeviceScope scope(device_of(tensor));
  // A choice between equal operands is an operation, and the outputs of those own their memory.
  Tensor copy = where(Tensor(DType::Bool, {}, std::array{std::byte{1}}), tensor, tensor);
  eval({copy});
  return copy;
}

void warn_in_python(const std::string& message) {
  const nb::gil_scoped_acquire acquired;
  from_package("_devices", "warn")(message);
}

void empty_caches_in_python() {
  const nb::gil_scoped_acquire acquired;
  from_package("_devices", "empty_caches")();
}

}  // namespace

DType type_from_dlpack(nb::dlpack::dtype given) {
  using enum DType;
  for (const DType dtype : {Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16,
                            BFloat16, Float32, Float64, Complex64, Complex128}) {
    if (dlpack_type(dtype) == given) return dtype;
  }
  throw ArgumentError("the array's element type is not one that Plait takes through DLPack");
}

Tensor placed(const Tensor& tensor, nb::handle device) {
  if (device.is_none()) return tensor;
  const std::string name = nb::str(device).c_str();
  return without_gil([&] { return to_device(tensor, name); });
}

Tensor placed_like(const Tensor& tensor, nb::handle device, const Tensor& model) {
  if (!device.is_none()) return placed(tensor, device);
  return without_gil([&] {
    const std::string name = device_of(model);
    return name == "cpu" ? tensor : to_device(tensor, name);
  });
}

void bind_devices(nb::module_& module) {
  set_warning_handler(warn_in_python);
  set_out_of_memory_handler(empty_caches_in_python);
  nb::class_<DeviceOptions>(module, "_DeviceOptions")
      .def(nb::init<bool, bool, bool, bool, std::optional<bool>, bool>(), "strict"_a,
           "allow_tf32"_a, "cuda_graphs"_a, "native_random"_a = false,
           "allow_tf32_in_convolutions"_a = nb::none(), "allow_bfloat16"_a = false);
  module.def("_is_cuda_installed", &is_cuda_installed, Unlocked());
  module.def("_devices", [] {
    nb::list all;
    for (const DeviceInfo& info : without_gil([] { return devices(); })) {
      all.append(nb::make_tuple(info.name, info.description, info.is_available, info.memory_bytes));
    }
    return all;
  });
  module.def("synchronize", &synchronize, Unlocked(),
             "Waits until every GPU has done what it was given. Reading a result waits anyway.");
  module.def("_add_library_folder",
             [](const nb::bytes& folder) { add_library_folder(folder.c_str()); });
  module.def("_cuda_stream",
             [](int number) { return reinterpret_cast<intptr_t>(cuda_stream(cuda_name(number))); });
  module.def("_import_cuda", &import_cuda, "array"_a.noconvert());
  module.def("_export_cuda", &export_cuda);
  module.def("_own_copy", &own_copy, Unlocked());
  module.def("memory_in_use", &memory_in_use,
             "The bytes of the host's memory that tensors, weights and working memory take.");
  module.def(
      "set_memory_limit", &set_memory_limit, nb::arg("bytes").none(),
      "Caps `memory_in_use`, or with None lifts the cap. Work that would pass it raises Error.");
  module.def("release_memory", &release_memory, Unlocked(),
             "Gives back the memory that is only kept for later calls.");
}

}  // namespace plait::python
