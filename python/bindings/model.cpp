#include "plait/model.h"

#include <algorithm>
#include <array>

#include "binding.h"
#include "plait/debug.h"
#include "plait/export.h"
#include "plait/jit.h"
#include "plait/onnx.h"

namespace plait::python {
namespace {

/// A model's names need not be valid UTF-8, and must still survive the round trip.
nb::object from_name(const std::string& name) {
  return nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape");
}

std::string to_name(nb::handle name) {
  const auto encoded =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(name.ptr(), "utf-8", "surrogateescape"));
  if (!encoded.is_valid()) throw nb::python_error();
  return {encoded.c_str(), encoded.size()};
}

/// Borrows a NumPy array that lies as a tensor would. A read-only one may show a KV cache, and a
/// traced program outlasts the call, so those are left to Python.
std::optional<Tensor> borrow_plain(nb::handle value) {
  using Plain = nb::ndarray<nb::c_contig, nb::device::cpu>;
  static const nb::handle array_class =
      nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  Plain array;
  if (!value.type().is(array_class) || runs_inline() || !nb::try_cast(value, array, false)) {
    return std::nullopt;
  }
  return Tensor::borrow(type_from_dlpack(array.dtype()),
                        {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                        {static_cast<const std::byte*>(array.data()), array.nbytes()},
                        std::make_shared<Plain>(array));
}

/// Shows a model's result as a writable array, or gives None unless it is plain numbers on the CPU.
nb::object view_plain(nb::handle result) {
  using enum DType;
  if (!nb::isinstance<Variable>(result)) return nb::none();
  const Tensor tensor = to_tensor(result);
  constexpr std::array plain_types{Float32, Int64, Float16, Float64, Int32, Bool, UInt8, Int8};
  if (std::ranges::count(plain_types, tensor.dtype()) == 0 || tensor.is_traced()) return nb::none();
  const auto bytes = without_gil([&] {
    const bool is_plain = !cache_storage(tensor) && device_of(tensor) == "cpu";
    return is_plain ? tensor.bytes() : std::span<const std::byte>();
  });
  if (bytes.empty()) return nb::none();
  const std::vector<int64_t> sizes = tensor.shape();
  const std::vector<size_t> shape(sizes.begin(), sizes.end());
  const nb::object view = nb::cast(
      nb::ndarray<nb::numpy>(const_cast<std::byte*>(bytes.data()), shape.size(), shape.data(),
                             owner_of(tensor), nullptr, dlpack_type(tensor.dtype())));
  // It comes as `longlong`, whose scalar type is not NumPy's `int64`.
  return tensor.dtype() == Int64 ? view.attr("view")("int64") : view;
}

nb::object describe_shape(const TensorInfo& info, bool with_placeholders) {
  if (!info.shape) return nb::none();
  nb::list shape;
  for (const auto& [size, name, placeholder] : *info.shape) {
    const std::string shown = with_placeholders ? name + placeholder : name;
    shape.append(size || shown.empty() ? nb::cast(size) : from_name(shown));
  }
  return nb::tuple(shape);
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list descriptions;
  for (const TensorInfo& info : infos) {
    const nb::object dtype = info.has_dtype ? nb::cast(info.dtype) : nb::none();
    descriptions.append(nb::make_tuple(from_name(info.name), dtype, describe_shape(info, false),
                                       info.is_sequence, info.is_optional, info.key_dtype,
                                       describe_shape(info, true)));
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

/// `borrow(name, value)` converts the inputs that are not plain arrays. It gives a map as a tuple
/// of its keys and its values, and maps come back in that form.
NamedValues to_model_values(const Model& model, const nb::dict& inputs,
                            const nb::callable& borrow) {
  // Python explains an array that is given for a sequence or a map.
  const bool takes_arrays = std::ranges::all_of(model.inputs(), [](const TensorInfo& input) {
    return !input.is_sequence && !input.key_dtype;
  });
  NamedValues values;
  for (const auto& [name, value] : inputs) {
    ModelValue& entry = values[to_name(nb::str(name))];
    if (const auto plain = takes_arrays ? borrow_plain(value) : std::nullopt) {
      entry = *plain;
    } else if (const nb::object borrowed = borrow(name, value);
               nb::isinstance<nb::list>(borrowed)) {
      entry = nb::cast<Tensors>(borrowed);
    } else if (nb::isinstance<nb::tuple>(borrowed)) {
      entry = Mapping{nb::cast<Tensor>(borrowed[0]), nb::cast<Tensor>(borrowed[1])};
    } else if (!borrowed.is_none()) {
      entry = nb::cast<Tensor>(borrowed);
    }
  }
  return values;
}

nb::list run_model(const Model& model, const nb::dict& inputs, const nb::callable& borrow) {
  const NamedValues values = to_model_values(model, inputs, borrow);
  const NamedValues named = without_gil([&] { return model.run(values); });
  nb::list outputs;
  const auto add = [&]<class Kind>(const Kind& value) {
    if constexpr (std::is_same_v<Kind, Mapping>) {
      outputs.append(nb::make_tuple(value.keys, value.values));
    } else {
      outputs.append(value);
    }
  };
  for (const TensorInfo& output : model.outputs()) std::visit(add, named.at(output.name));
  return outputs;
}

/// Binds a method that takes the tensors of a call.
template <class Result>
auto on_tensors(Result (Model::*method)(const NamedTensors&) const) {
  return [method](const Model& model, const nb::dict& inputs) {
    NamedTensors tensors;
    for (const auto& [name, value] : inputs) tensors[to_name(name)] = nb::cast<Tensor>(value);
    return without_gil([&] { return (model.*method)(tensors); });
  };
}

/// Gives the name, the operations, the nodes, the start and the seconds of each kernel.
nb::list time_kernels(const Model& model, const nb::dict& inputs) {
  nb::list rows;
  for (const KernelProfile& kernel : on_tensors (&Model::profile)(model, inputs)) {
    nb::list nodes;
    for (const std::string& node : kernel.nodes) nodes.append(from_name(node));
    rows.append(
        nb::make_tuple(kernel.name, kernel.operations, nodes, kernel.start, kernel.seconds));
  }
  return rows;
}

void log_in_python(const std::string& message) {
  const nb::gil_scoped_acquire acquired;
  from_package("_model", "log")(from_name(message));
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
  set_log_handler(log_in_python);
  nb::class_<Model>(module, "_Model")
      .def_prop_ro("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def_prop_ro("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def_prop_ro("compile_count", &Model::compile_count)
      .def_prop_ro("overridable", [](const Model& model) { return describe(model.overridable()); })
      .def_prop_ro("metadata", [](const Model& model) { return describe(model.metadata()); })
      .def("run", run_model)
      .def("explain", on_tensors(&Model::explain))
      .def("peak_memory", on_tensors(&Model::peak_memory))
      .def("time_kernels", time_kernels)
      .def("check", on_tensors(&Model::check));
  module.def("_export", export_source);
  module.def("_view_plain", view_plain, "result"_a.none());
  module.def("_cache_storage", &cache_storage);
  module.def("_register_onnx_operator", &onnx::register_operator);
  module.def(
      "_load",
      [](const nb::bytes& source, bool is_path, const std::string& device,
         std::optional<int> threads, const DeviceOptions& device_options,
         std::optional<int> max_compiles, std::optional<int64_t> seed) {
        const LoadOptions options{device, threads, device_options, max_compiles, seed};
        const std::string_view contents(source.c_str(), source.size());
        if (is_path) report_reading(contents);
        return without_gil([&] {
          if (is_path) return load(std::filesystem::path(contents), options);
          return load(std::as_bytes(std::span(contents)), options);
        });
      },
      nb::arg("source"), nb::arg("is_path"), nb::arg("device"), nb::arg("threads").none(),
      nb::arg("options"), nb::arg("max_compiles").none(), nb::arg("seed").none());
}

}  // namespace plait::python
