#include "frontends/onnx/importer.h"

#include "frontends/onnx/model_checks.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/reader.h"
#include "frontends/values.h"
#include "platform/cores.h"
#include "program/model.h"

// Makes a Model of an ONNX file, whose graph is translated anew for each specialisation.

namespace plait::onnx {
namespace {

/// What all the graphs of one model share while it is imported.
struct OnnxImport : Import {
  const ModelProto& model;
};

/// Translates one graph: the model's, a branch, or the body of a function at one call.
class GraphImporter : Surroundings {
 public:
  /// `arguments` are the attributes of the function call that the graph is in, if any.
  GraphImporter(OnnxImport& import, const Opsets& opsets, const Attributes& arguments,
                const GraphImporter* parent)
      : import_(import), opsets_(opsets), arguments_(arguments), parent_(parent) {}

  void define(const std::string& name, const Value& value) { values_[name] = value; }
  void watch() { is_watched_ = import_.trace.observe != nullptr; }

  Values run(const GraphProto& graph, const Call::Inputs& inputs) {
    for (int n = 0; n < count(graph.inputs); ++n) {
      values_.emplace(graph.inputs[n].name, n < count(inputs) ? inputs[n] : std::nullopt);
    }
    values_.insert(graph.initializers.begin(), graph.initializers.end());
    for (const NodeProto& node : graph.nodes) import_node(node);
    return map_each(graph.outputs, [&](const TensorInfo& output) {
      if (const std::optional<Value> value = find(output.name)) return *value;
      fail<FormatError>("the output {} has no value", quote(output.name));
    });
  }

 private:
  Tracer& tracer() const override { return import_.tracer; }

  Subgraph subgraph(const GraphProto& graph) override {
    // A list that a body reads at positions from data is packed out here, once for all rounds.
    for (const std::string& name : graph.captures) {
      std::optional<Value> value = find(name);
      auto* captured = value ? std::get_if<Sequence>(&value->contents) : nullptr;
      if (captured == nullptr || captured->packed || captured->list->empty()) continue;
      captured->packed = pack(*captured);
      values_[name] = value;
    }
    return [this, &graph](const Values& inputs) {
      if (inputs.size() != graph.inputs.size()) {
        fail<FormatError>("a subgraph has {} inputs, but is given {}", graph.inputs.size(),
                          inputs.size());
      }
      return GraphImporter(import_, opsets_, arguments_, this)
          .run(graph, {inputs.begin(), inputs.end()});
    };
  }

  /// The generator scrambles its key, so the parts only need to give different numbers.
  Tensor random_key(std::optional<double> seed) override { return import_.random_key(seed); }

  std::optional<Value> find(const std::string& name) const {
    if (name.empty()) return std::nullopt;
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    return parent_ != nullptr ? parent_->find(name) : std::nullopt;
  }

  void import_node(const NodeProto& node) {
    import_.at_node(node.type, node.label(), [&] { define_outputs(node, translate(node)); });
  }

  Values translate(const NodeProto& node) {
    Call::Inputs inputs =
        map_each(node.inputs, [&](const std::string& name) { return find(name); });
    Attributes attributes = resolve(node.attributes);
    const FunctionProto* function = import_.model.function_of(node);
    if (function != nullptr && !(opsets_.contains(node.domain) && find_custom_operator(node))) {
      attributes.insert(function->defaults.begin(), function->defaults.end());
      const Opsets& opsets = function->opsets.empty() ? import_.model.opsets : function->opsets;
      return GraphImporter(import_, opsets, attributes, nullptr).run(function->body, inputs);
    }
    Call call(node, std::move(inputs), std::move(attributes), opsets_.at(node.domain), *this);
    // A hint about memory, which most operators had before opset 6.
    if (node.domain.empty() && call.opset() < 6) call.ignore("consumed_inputs");
    Values results = find_operator(node, opsets_)(call);
    call.finish();
    return results;
  }

  Attributes resolve(const Attributes& attributes) const {
    Attributes resolved;
    for (const auto& [name, value] : attributes) {
      const auto* reference = std::get_if<AttributeReference>(&value);
      if (reference == nullptr) {
        resolved.emplace(name, value);
      } else if (const auto found = arguments_.find(reference->name); found != arguments_.end()) {
        // Such a graph belongs to the caller's scope and opsets, not to the ones in force here.
        if (std::holds_alternative<std::shared_ptr<const GraphProto>>(found->second)) {
          throw UnsupportedError("passing a graph to a function is not supported");
        }
        resolved.emplace(name, found->second);
      }
    }
    return resolved;
  }

  void define_outputs(const NodeProto& node, const Values& results) {
    for (int n = 0; n < count(node.outputs); ++n) {
      if (node.outputs[n].empty()) continue;
      if (n >= count(results)) fail<FormatError>("there is no output {}", n);
      define(node.outputs[n], results[n]);
      const auto* tensor = std::get_if<Tensor>(&results[n].contents);
      if (is_watched_ && tensor != nullptr)
        import_.trace.observe(describe_node(node.type, node.label()), *tensor);
    }
  }

  OnnxImport& import_;
  const Opsets& opsets_;
  const Attributes& arguments_;
  const GraphImporter* parent_;
  bool is_watched_ = false;
  /// An optional input of a function that the call left out is here without a value.
  std::unordered_map<std::string, std::optional<Value>> values_;
};

/// An output in the form that ModelDefinition::build gives.
Tensors output_tensors(const Value& value, const TensorInfo& declared) {
  const bool is_filled_in =
      declared.is_optional && std::holds_alternative<std::monostate>(value.contents);
  Tensors tensors = declared.is_optional ? Tensors{value.is_present()} : Tensors();
  try {
    if (declared.key_dtype) {
      const Mapping& map = value.mapping();
      if (rank_of(map.values) == (declared.is_sequence ? 2 : 1)) {
        return joined(tensors, {map.values, map.keys});
      }
      throw ArgumentError("one is a map, and the other a sequence of maps");
    }
    if (!declared.is_sequence) {
      return joined(tensors,
                    {is_filled_in ? ops::zeros_of({declared.dtype, {0}}) : value.tensor()});
    }
    const PackedSequence packed = pack(is_filled_in ? Sequence{Tensors()} : value.sequence());
    if (bit_width(packed.elements.dtype()) < 8) {
      fail<UnsupportedError>("a sequence of {} is not supported",
                             dtype_name(packed.elements.dtype()));
    }
    return joined(tensors, {packed.elements, packed.shapes});
  } catch (const ArgumentError& error) {
    fail<FormatError>("the output {} is not what the model declares: {}", quote(declared.name),
                      error.what());
  }
}

/// Builds the graph of a model that has passed check_support, and returns its outputs.
Tensors import_model(const ModelProto& model, Tracer& tracer, const ModelTrace& trace) {
  OnnxImport import{{tracer, trace}, model};
  const Attributes no_arguments;
  GraphImporter importer(import, model.opsets, no_arguments, nullptr);
  importer.watch();
  for (const TensorInfo& input : model.graph.inputs) importer.define(input.name, Value());
  for (const auto& [name, given] : trace.inputs) {
    if (const auto* list = std::get_if<Tensors>(&given)) {
      importer.define(name, Sequence{*list});
    } else if (const auto* map = std::get_if<Mapping>(&given)) {
      importer.define(name, *map);
    } else {
      importer.define(name, std::get<Tensor>(given));
    }
  }
  const Values results = importer.run(model.graph, {});
  Tensors outputs;
  for (int n = 0; n < count(results); ++n) {
    outputs = joined(std::move(outputs), output_tensors(results[n], model.graph.outputs[n]));
  }
  return outputs;
}

ModelProto read_file(const std::filesystem::path& path, int threads) {
  InputFile file(path);
  return read_model({file.map(), &file, path.parent_path(), threads}, quote(path.string()));
}

ModelDefinition definition_of(ModelProto read) {
  const bool draws_numbers = check_support(read);
  const auto model = std::make_shared<const ModelProto>(std::move(read));
  const auto build = [model](Tracer& tracer, const ModelTrace& trace) {
    const DefaultDtypeScope types(DType::Float32);
    return import_model(*model, tracer, trace);
  };
  const GraphProto& graph = model->graph;
  return {graph.inputs, graph.overridable, graph.outputs, model->metadata, draws_numbers, build};
}

}  // namespace

ModelSummary summarize(const std::filesystem::path& path) {
  const ModelProto model = read_file(path, choose_thread_count(std::nullopt));
  const OperatorUse use = find_operator_use(model);
  return {model.graph.inputs, model.graph.outputs, model.metadata,
          model.opsets,       use.node_counts,     use.unsupported};
}

ModelDefinition define_model(const std::filesystem::path& path, int threads) {
  return definition_of(read_file(path, threads));
}

ModelDefinition define_model(std::span<const std::byte> bytes) {
  return definition_of(read_model({as_text(bytes)}, "the model"));
}

}  // namespace plait::onnx
