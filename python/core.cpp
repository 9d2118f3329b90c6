#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <plait/plait.h>

// The private half of the Python package. Arrays cross as plain bytes, so NumPy is handled in
// Python.

namespace nb = nanobind;

namespace {

using plait::Model;
using plait::Tensor;

/// A model's names need not be valid UTF-8, and must still survive the round trip.
nb::object to_python(const std::string& name) {
  return nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape");
}

std::string to_name(nb::handle name) {
  const auto encoded = nb::cast<nb::bytes>(name.attr("encode")("utf-8", "surrogateescape"));
  return {encoded.c_str(), encoded.size()};
}

plait::NamedTensors to_named_tensors(const nb::dict& inputs) {
  plait::NamedTensors tensors;
  for (const auto& [name, tensor] : inputs) {
    tensors.emplace(to_name(name), nb::cast<Tensor>(tensor));
  }
  return tensors;
}

template <class Action>
auto without_gil(const Action& action) {
  const nb::gil_scoped_release released;
  return action();
}

nb::object describe_shape(const plait::TensorInfo& info) {
  if (!info.shape) return nb::none();
  nb::list shape;
  for (const auto& [size, name] : *info.shape) {
    shape.append(size || name.empty() ? nb::cast(size) : to_python(name));
  }
  return nb::tuple(shape);
}

nb::list describe(const std::vector<plait::TensorInfo>& infos) {
  nb::list descriptions;
  for (const plait::TensorInfo& info : infos) {
    descriptions.append(
        nb::make_tuple(to_python(info.name), dtype_name(info.dtype), describe_shape(info)));
  }
  return descriptions;
}

void bind_errors(nb::module_& module) {
  const nb::exception<plait::Error> error(module, "Error");
  const nb::exception<plait::FormatError> format(module, "FormatError", error);
  const nb::exception<plait::UnsupportedError> unsupported(module, "UnsupportedError", error);
  const nb::exception<plait::ArgumentError> argument(module, "ArgumentError", error);
  for (const nb::handle type :
       std::initializer_list<nb::handle>{error, format, unsupported, argument}) {
    type.attr("__module__") = "plait";
  }
}

void bind_tensor(nb::module_& module) {
  using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  nb::class_<Tensor>(module, "Tensor")
      .def_static(
          "borrow",
          [](std::string_view dtype, const std::vector<int64_t>& shape, const Bytes& bytes) {
            return Tensor::borrow(plait::dtype_from_name(dtype), shape,
                                  std::as_bytes(std::span(bytes.data(), bytes.size())));
          },
          nb::arg("dtype"), nb::arg("shape"), nb::arg("data").noconvert(), nb::keep_alive<0, 3>())
      .def_prop_ro("dtype", [](const Tensor& tensor) { return dtype_name(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def(
          "data",
          [](const Tensor& tensor) {
            const std::span<const std::byte> bytes = tensor.bytes();
            return nb::ndarray<nb::numpy, uint8_t>(const_cast<std::byte*>(bytes.data()),
                                                   {bytes.size()});
          },
          nb::rv_policy::reference_internal);
}

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_prop_ro("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def_prop_ro("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def_prop_ro("compile_count", &Model::compile_count)
      .def("run",
           [](const Model& model, const nb::dict& inputs) {
             const plait::NamedTensors tensors = to_named_tensors(inputs);
             const plait::NamedTensors named = without_gil([&] { return model(tensors); });
             std::vector<Tensor> outputs;
             for (const plait::TensorInfo& output : model.outputs()) {
               outputs.push_back(named.at(output.name));
             }
             return outputs;
           })
      .def("explain", [](const Model& model, const nb::dict& inputs) {
        const plait::NamedTensors tensors = to_named_tensors(inputs);
        return without_gil([&] { return model.explain(tensors); });
      });
  module.def(
      "load",
      [](const nb::bytes& source, bool is_path, const std::string& device,
         std::optional<int> threads) {
        const std::string_view contents(source.c_str(), source.size());
        return without_gil([&] {
          if (is_path) return plait::load(std::filesystem::path(contents), {device, threads});
          return plait::load(std::as_bytes(std::span(contents)), {device, threads});
        });
      },
      nb::arg("source"), nb::arg("is_path"), nb::arg("device"), nb::arg("threads").none());
}

}  // namespace

NB_MODULE(_core, module) {
  // Objects that a daemon thread or a traceback holds at exit are no fault of the user's.
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_tensor(module);
  bind_model(module);
}
