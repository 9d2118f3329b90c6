#include "frontends/onnx/reader.h"

#include "base/text.h"
#include "formats/file_kinds.h"
#include "frontends/onnx/model_checks.h"

// The field numbers are those of onnx.proto.

namespace plait::onnx {
namespace {

/// The kinds in AttributeProto.AttributeType whose value may be absent because it is the default.
enum AttributeKind : uint8_t { Float = 1, Int = 2, String = 3, Floats = 6, Ints = 7, Strings = 8 };

std::string normalize_domain(std::string domain) {
  return domain == "ai.onnx" ? "" : std::move(domain);
}

void read_opset(Message message, Opsets& opsets) {
  const std::string domain = normalize_domain(message.find<std::string>(1).value_or(""));
  opsets[domain] = message.find<int64_t>(2).value_or(0);
}

class ModelReader {
 public:
  explicit ModelReader(const Source& source) : source_(source) {}

  ModelProto read(std::string_view name) {
    ModelProto model;
    std::optional<Message> graph;
    int64_t format_version = 0;
    for (Message message(source_.bytes); message.next();) {
      switch (message.field()) {
        case 1: format_version = message.number<int64_t>(); break;
        case 2: model.metadata.producer_name = message.string(); break;
        case 4: model.metadata.domain = message.string(); break;
        case 5: model.metadata.version = message.number<int64_t>(); break;
        case 6: model.metadata.description = message.string(); break;
        case 14: model.metadata.properties.insert(message.entry()); break;
        case 7:
          graph = message.message();
          model.graph = read_graph(*graph, /*is_nested=*/false);
          break;
        case 8: read_opset(message.message(), model.opsets); break;
        case 25: read_function(message.message(), model); break;
        default: message.skip();
      }
    }
    if (!graph || model.opsets.empty()) {
      fail<FormatError>("{} is truncated, or is not an ONNX model: it has no {}", name,
                        graph ? "opset" : "graph");
    }
    // Before version 4 of the format, every initializer had to be listed as an input.
    if (format_version < 4) model.graph.overridable.clear();
    model.metadata.graph_name = graph->find<std::string>(2).value_or("");
    model.metadata.graph_description = graph->find<std::string>(10).value_or("");
    return model;
  }

 private:
  GraphProto read_graph(Message message, bool is_nested) {
    GraphProto graph;
    while (message.next()) {
      switch (message.field()) {
        case 1: graph.nodes.push_back(read_node(message.message())); break;
        case 5: add_initializer(read_dense_tensor(message.message(), source_), graph); break;
        case 11: graph.inputs.push_back(read_value_info(message.message(), !is_nested)); break;
        case 12: graph.outputs.push_back(read_value_info(message.message(), false)); break;
        case 15: add_initializer(read_sparse_tensor(message.message(), source_), graph); break;
        default: message.skip();
      }
    }
    const auto defaults = std::ranges::stable_partition(graph.inputs, [&](const TensorInfo& input) {
      return !graph.initializers.contains(input.name);
    });
    graph.overridable.assign(defaults.begin(), defaults.end());
    graph.inputs.erase(defaults.begin(), defaults.end());
    sort_nodes(graph, /*may_capture=*/is_nested);
    return graph;
  }

  static void add_initializer(const NamedTensor& tensor, GraphProto& graph) {
    if (!graph.initializers.emplace(tensor.name, tensor.value).second) {
      fail<FormatError>("two initializers are named {}", quote(tensor.name));
    }
  }

  NodeProto read_node(Message message) {
    NodeProto node;
    while (message.next()) {
      switch (message.field()) {
        case 1: node.inputs.push_back(message.string()); break;
        case 2: node.outputs.push_back(message.string()); break;
        case 3: node.name = message.string(); break;
        case 4: node.type = message.string(); break;
        case 5: node.attributes.insert(read_attribute(message.message())); break;
        case 7: node.domain = normalize_domain(message.string()); break;
        case 8: node.overload = message.string(); break;
        default: message.skip();
      }
    }
    return node;
  }

  std::pair<std::string, Attribute> read_attribute(Message message) {
    std::string name;
    Attribute value;
    int64_t kind = 0;
    std::vector<double> floats;
    std::vector<int64_t> integers;
    std::vector<std::string> strings;
    std::string reference;
    while (message.next()) {
      switch (message.field()) {
        case 1: name = message.string(); break;
        case 2: value = double{message.number<float>()}; break;
        case 3: value = message.number<int64_t>(); break;
        case 4: value = message.string(); break;
        case 5: value = read_dense_tensor(message.message(), source_).value; break;
        case 6:
          value = std::make_shared<const GraphProto>(read_graph(message.message(), true));
          break;
        case 7: message.append_to<float>(floats); break;
        case 8: message.append_to<int64_t>(integers); break;
        case 9: strings.push_back(message.string()); break;
        case 20: kind = message.number<int64_t>(); break;
        case 21: reference = message.string(); break;
        case 22: value = read_sparse_tensor(message.message(), source_).value; break;
        default: message.skip();
      }
    }
    if (!reference.empty()) return {name, AttributeReference{reference}};
    if (kind == Floats || !floats.empty()) return {name, floats};
    if (kind == Ints || !integers.empty()) return {name, integers};
    if (kind == Strings || !strings.empty()) return {name, strings};
    if (!std::holds_alternative<std::monostate>(value)) return {name, value};
    if (kind == Float) return {name, 0.0};
    if (kind == Int) return {name, int64_t{0}};
    return {name, kind == String ? std::string() : Attribute()};
  }

  void read_function(Message message, ModelProto& model) {
    FunctionProto function;
    NodeProto identity;
    while (message.next()) {
      switch (message.field()) {
        case 1: identity.type = message.string(); break;
        case 4: function.body.inputs.emplace_back().name = message.string(); break;
        case 5: function.body.outputs.emplace_back().name = message.string(); break;
        case 7: function.body.nodes.push_back(read_node(message.message())); break;
        case 9: read_opset(message.message(), function.opsets); break;
        case 10: identity.domain = normalize_domain(message.string()); break;
        case 11: function.defaults.insert(read_attribute(message.message())); break;
        case 13: identity.overload = message.string(); break;
        default: message.skip();
      }
    }
    sort_nodes(function.body, /*may_capture=*/false);
    model.functions[{identity.domain, identity.type, identity.overload}] = std::move(function);
  }

  const Source& source_;
};

}  // namespace

ModelProto read_model(const Source& source, std::string_view name) {
  if (source.bytes.empty()) fail<FormatError>("{} is empty", name);
  refuse_other_kinds(source.bytes, name, "an ONNX model");
  try {
    check_limits(Message(source.bytes));
    return ModelReader(source).read(name);
  } catch (const protozero::exception& error) {
    // A model begins with field 1, its IR version.
    const bool ended_early =
        dynamic_cast<const protozero::end_of_buffer_exception*>(&error) != nullptr;
    if (!source.bytes.starts_with('\x08')) fail<FormatError>("{} is not an ONNX model", name);
    fail<FormatError>("{} is {}", name,
                      ended_early ? "truncated" : "damaged, or is not an ONNX model");
  }
}

}  // namespace plait::onnx
