#include "plait/model.h"

#include "binding.h"
#include "plait/export.h"
#include "plait/onnx.h"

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

template <class Named>
Named to_named(const nb::dict& inputs) {
  Named named;
  for (const auto& [name, value] : inputs) {
    auto& entry = named[to_name(name)];
    if constexpr (std::is_same_v<Named, NamedValues>) {
      if (nb::isinstance<nb::list>(value)) entry = nb::cast<Tensors>(value);
      if (value.is_none() || nb::isinstance<nb::list>(value)) continue;
    }
    entry = nb::cast<Tensor>(value);
  }
  return named;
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
    const nb::object dtype = info.has_dtype ? nb::cast(info.dtype) : nb::none();
    descriptions.append(nb::make_tuple(from_name(info.name), dtype, describe_shape(info),
                                       info.is_sequence, info.is_optional));
  }
  return descriptions;
}

nb::tuple describe(const ModelMetadata& metadata) {
  nb::dict properties;
  for (const auto& [key, value] : metadata.properties)
    properties[from_name(key)] = from_name(value);
  return nb::make_tuple(from_name(metadata.producer_name), from_name(metadata.graph_name),
                        from_name(metadata.domain), from_name(metadata.description),
                        from_name(metadata.graph_description), metadata.version, properties);
}

nb::list run_model(const Model& model, const nb::dict& inputs) {
  const auto values = to_named<NamedValues>(inputs);
  const NamedValues named = without_gil([&] { return model.run(values); });
  nb::list outputs;
  for (const TensorInfo& output : model.outputs()) outputs.append(named.at(output.name));
  return outputs;
}

/// Binds a method that takes the tensors of a call.
template <class Result>
auto on_tensors(Result (Model::*method)(const NamedTensors&) const) {
  return [method](const Model& model, const nb::dict& inputs) {
    const auto tensors = to_named<NamedTensors>(inputs);
    return without_gil([&] { return (model.*method)(tensors); });
  };
}

/// Each input is a name, a type and a shape, whose sizes are numbers, names or None.
std::vector<TensorInfo> infos_from(const nb::list& inputs) {
  std::vector<TensorInfo> infos;
  for (const nb::handle input : inputs) {
    std::vector<Dimension> shape;
    for (const nb::handle size : input[2]) {
      const bool is_name = nb::isinstance<nb::str>(size);
      shape.push_back(is_name ? Dimension{std::nullopt, to_name(size)}
                              : Dimension{nb::cast<std::optional<int64_t>>(size), {}});
    }
    infos.push_back({to_name(input[0]), nb::cast<DType>(input[1]), shape});
  }
  return infos;
}

void export_source(nb::handle source, const nb::list& inputs, const nb::bytes& stem,
                   const std::string& target, const nb::dict& dimensions, const nb::list& names) {
  ExportOptions options{target};
  for (const auto& [name, size] : dimensions)
    options.dimensions[to_name(name)] = nb::cast<int64_t>(size);
  for (const nb::handle name : names) options.output_names.push_back(to_name(name));
  const std::filesystem::path path(std::string_view(stem.c_str(), stem.size()));
  if (nb::isinstance<Model>(source)) {
    const auto& model = nb::cast<const Model&>(source);
    return without_gil([&] { export_model(model, path, options); });
  }
  const auto function = nb::cast<TensorFunction>(source);
  const std::vector<TensorInfo> infos = infos_from(inputs);
  without_gil([&] { export_function(function, infos, path, options); });
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "_Model")
      .def_prop_ro("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def_prop_ro("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def_prop_ro("compile_count", &Model::compile_count)
      .def_prop_ro("overridable", [](const Model& model) { return describe(model.overridable()); })
      .def_prop_ro("metadata", [](const Model& model) { return describe(model.metadata()); })
      .def("run", run_model)
      .def("explain", on_tensors(&Model::explain))
      .def("peak_memory", on_tensors(&Model::peak_memory))
      .def("check", on_tensors(&Model::check));
  module.def("_export", export_source);
  module.def("_cache_storage", &cache_storage);
  module.def("_register_onnx_operator", &onnx::register_operator);
  module.def(
      "_load",
      [](const nb::bytes& source, bool is_path, const std::string& device,
         std::optional<int> threads, const DeviceOptions& options) {
        const std::string_view contents(source.c_str(), source.size());
        if (is_path) report_reading(contents);
        return without_gil([&] {
          if (is_path) return load(std::filesystem::path(contents), {device, threads, options});
          return load(std::as_bytes(std::span(contents)), {device, threads, options});
        });
      },
      nb::arg("source"), nb::arg("is_path"), nb::arg("device"), nb::arg("threads").none(),
      nb::arg("options"));
}

}  // namespace plait::python
