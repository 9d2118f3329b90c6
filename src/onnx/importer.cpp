#include "onnx/importer.h"

#include "base/text.h"
#include "onnx/operators.h"

namespace plait::onnx {
namespace {

/// Translates one graph: the model's, a branch, or the body of a function at one call.
class GraphImporter {
 public:
  /// `arguments` are the attributes of the function call that the graph is in, if any.
  GraphImporter(const ModelProto& model, Tracer& tracer, const Opsets& opsets,
                const Attributes& arguments, const GraphImporter* parent)
      : model_(model), tracer_(tracer), opsets_(opsets), arguments_(arguments), parent_(parent) {}

  Tensors run(const GraphProto& graph, const Call::Inputs& inputs) {
    for (int n = 0; n < count(graph.inputs); ++n) {
      values_[graph.inputs[n].name] = n < count(inputs) ? inputs[n] : std::nullopt;
    }
    values_.insert(graph.initializers.begin(), graph.initializers.end());
    for (const NodeProto& node : graph.nodes) import_node(node);
    return map_each(graph.outputs, [&](const TensorInfo& output) {
      if (const std::optional<Tensor> value = find(output.name)) return *value;
      fail<FormatError>("the output {} has no value", quote(output.name));
    });
  }

 private:
  std::optional<Tensor> find(const std::string& name) const {
    if (name.empty()) return std::nullopt;
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    return parent_ != nullptr ? parent_->find(name) : std::nullopt;
  }

  void import_node(const NodeProto& node) {
    const OriginScope scope(node.label());
    const auto located = [&](const Error& error) {
      return text("{} ({} node {})", error.what(), quote(node.type), quote(node.label()));
    };
    try {
      define_outputs(node, translate(node));
    } catch (const ArgumentError& error) {
      throw ArgumentError(located(error));
    } catch (const FormatError& error) {
      throw FormatError(located(error));
    } catch (const UnsupportedError& error) {
      throw UnsupportedError(located(error));
    }
  }

  Tensors translate(const NodeProto& node) const {
    Call::Inputs inputs =
        map_each(node.inputs, [&](const std::string& name) { return find(name); });
    Attributes attributes = resolve(node.attributes);
    if (const FunctionProto* function = model_.function_of(node)) {
      attributes.insert(function->defaults.begin(), function->defaults.end());
      const Opsets& opsets = function->opsets.empty() ? model_.opsets : function->opsets;
      return GraphImporter(model_, tracer_, opsets, attributes, nullptr)
          .run(function->body, inputs);
    }
    Call call(node, std::move(inputs), std::move(attributes), opsets_.at(node.domain), tracer_,
              [&](const GraphProto& branch, const Tensors& given) {
                return GraphImporter(model_, tracer_, opsets_, arguments_, this)
                    .run(branch, {given.begin(), given.end()});
              });
    Tensors results = (*find_operator(node, opsets_))(call);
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

  void define_outputs(const NodeProto& node, const Tensors& results) {
    for (int n = 0; n < count(node.outputs); ++n) {
      if (node.outputs[n].empty()) continue;
      if (n >= count(results)) fail<FormatError>("there is no output {}", n);
      values_[node.outputs[n]] = results[n];
    }
  }

  const ModelProto& model_;
  Tracer& tracer_;
  const Opsets& opsets_;
  const Attributes& arguments_;
  const GraphImporter* parent_;
  /// An optional input of a function that the call left out is here without a value.
  std::unordered_map<std::string, std::optional<Tensor>> values_;
};

}  // namespace

Tensors import_model(const ModelProto& model, Tracer& tracer) {
  const Call::Inputs inputs(tracer.inputs().begin(), tracer.inputs().end());
  return GraphImporter(model, tracer, model.opsets, {}, nullptr).run(model.graph, inputs);
}

}  // namespace plait::onnx
