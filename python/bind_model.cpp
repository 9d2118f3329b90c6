#include "internal.h"
#include "plait/model.h"

namespace plait::python {
namespace {

/// A model's names need not be valid UTF-8, and must still survive the round trip.
nb::object from_name(const std::string& name) {
  return nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape");
}

std::string to_name(nb::handle name) {
  const auto encoded = nb::cast<nb::bytes>(name.attr("encode")("utf-8", "surrogateescape"));
  return {encoded.c_str(), encoded.size()};
}

NamedTensors to_named_tensors(const nb::dict& inputs) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : inputs) {
    tensors.emplace(to_name(name), nb::cast<Tensor>(tensor));
  }
  return tensors;
}

nb::object describe_shape(const TensorInfo& info) {
  if (!info.shape) return nb::none();
  nb::list shape;
  for (const auto& [size, name] : *info.shape) {
    shape.append(size || name.empty() ? nb::cast(size) : from_name(name));
  }
  return nb::tuple(shape);
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list descriptions;
  for (const TensorInfo& info : infos) {
    descriptions.append(nb::make_tuple(from_name(info.name), info.dtype, describe_shape(info)));
  }
  return descriptions;
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "_Model")
      .def_prop_ro("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def_prop_ro("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def_prop_ro("compile_count", &Model::compile_count)
      .def("run",
           [](const Model& model, const nb::dict& inputs) {
             const NamedTensors tensors = to_named_tensors(inputs);
             const NamedTensors named = without_gil([&] { return model(tensors); });
             std::vector<Tensor> outputs;
             for (const TensorInfo& output : model.outputs()) {
               outputs.push_back(named.at(output.name));
             }
             return outputs;
           })
      .def("explain", [](const Model& model, const nb::dict& inputs) {
        const NamedTensors tensors = to_named_tensors(inputs);
        return without_gil([&] { return model.explain(tensors); });
      });
  module.def(
      "_load",
      [](const nb::bytes& source, bool is_path, const std::string& device,
         std::optional<int> threads) {
        const std::string_view contents(source.c_str(), source.size());
        return without_gil([&] {
          if (is_path) return load(std::filesystem::path(contents), {device, threads});
          return load(std::as_bytes(std::span(contents)), {device, threads});
        });
      },
      nb::arg("source"), nb::arg("is_path"), nb::arg("device"), nb::arg("threads").none());
}

}  // namespace plait::python
