#include "onnx/reader.h"

#include "base/text.h"
#include "graph/primitives.h"
#include "onnx/element_types.h"
#include "onnx/node_order.h"

// The numbers in the switches are the field numbers of onnx.proto.

namespace plait::onnx {
namespace {

/// The kinds in AttributeProto.AttributeType whose value may be absent because it is the default.
enum AttributeKind : uint8_t { Float = 1, Int = 2, String = 3, Floats = 6, Ints = 7, Strings = 8 };

std::string normalize_domain(std::string domain) {
  return domain == "ai.onnx" ? "" : std::move(domain);
}

/// The last occurrence of one field of a message.
std::optional<Message> find_message(Message parent, uint32_t field) {
  std::optional<Message> found;
  while (parent.next()) {
    if (parent.field() == field) {
      found = parent.message();
    } else {
      parent.skip();
    }
  }
  return found;
}

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.field()) {
      case 1: dimension.size = message.number<int64_t>(); break;
      case 2: dimension.name = message.string(); break;
      default: message.skip();
    }
  }
  // Some exporters write these for "any size", and do not mean the sizes to be equal.
  if (dimension.size < 0) dimension.size.reset();
  if (dimension.name == "?" || dimension.name == "-1" || dimension.name == "None") {
    dimension.name.clear();
  }
  return dimension;
}

std::vector<Dimension> read_shape(Message message) {
  std::vector<Dimension> shape;
  while (message.next()) {
    if (message.field() == 1) {
      shape.push_back(read_dimension(message.message()));
    } else {
      message.skip();
    }
  }
  check_rank(shape.size());
  return shape;
}

void read_tensor_type(Message message, TensorInfo& info, bool needs_type) {
  int64_t code = 0;
  while (message.next()) {
    switch (message.field()) {
      case 1: code = message.number<int64_t>(); break;
      case 2: info.shape = read_shape(message.message()); break;
      default: message.skip();
    }
  }
  if (code != 0 || needs_type) info.dtype = element_type(code);
}

TensorInfo read_value_info(Message message, bool needs_type) {
  TensorInfo info;
  std::optional<Message> tensor_type;
  while (message.next()) {
    switch (message.field()) {
      case 1: info.name = message.string(); break;
      case 2: tensor_type = find_message(message.message(), 1); break;
      default: message.skip();
    }
  }
  try {
    if (!tensor_type && needs_type) throw UnsupportedError("only tensors are supported");
    if (tensor_type) read_tensor_type(*tensor_type, info, needs_type);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("value {}: {}", quote(info.name), error.what());
  }
  return info;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.field()) {
      case 1: domain = normalize_domain(message.string()); break;
      case 2: version = message.number<int64_t>(); break;
      default: message.skip();
    }
  }
  opsets[domain] = version;
}

class ModelReader {
 public:
  explicit ModelReader(const Source& source) : source_(source) {}

  ModelProto read(std::string_view name) {
    ModelProto model;
    bool has_graph = false;
    for (Message message(source_.bytes); message.next();) {
      switch (message.field()) {
        case 7:
          model.graph = read_graph(message.message(), 0);
          has_graph = true;
          break;
        case 8: read_opset(message.message(), model.opsets); break;
        case 25: read_function(message.message(), model); break;
        default: message.skip();
      }
    }
    if (!has_graph || model.opsets.empty()) {
      fail<FormatError>("{} is truncated, or is not an ONNX model: it has no {}", name,
                        has_graph ? "opset" : "graph");
    }
    return model;
  }

 private:
  GraphProto read_graph(Message message, int depth) {
    if (depth > nesting_limit) {
      fail<UnsupportedError>("subgraphs are nested past the limit of {} deep", nesting_limit);
    }
    GraphProto graph;
    while (message.next()) {
      switch (message.field()) {
        case 1: graph.nodes.push_back(read_node(message.message(), depth)); break;
        case 5: add_initializer(read_tensor(message.message(), source_), graph); break;
        case 11: graph.inputs.push_back(read_value_info(message.message(), depth == 0)); break;
        case 12: graph.outputs.push_back(read_value_info(message.message(), false)); break;
        case 15: throw UnsupportedError("sparse initializers are not supported");
        default: message.skip();
      }
    }
    std::erase_if(graph.inputs,
                  [&](const TensorInfo& input) { return graph.initializers.contains(input.name); });
    sort_nodes(graph, /*may_capture=*/depth > 0);
    return graph;
  }

  static void add_initializer(NamedArray tensor, GraphProto& graph) {
    const Tensor value = constant(std::move(tensor.array), /*is_releasable=*/true);
    if (!graph.initializers.emplace(tensor.name, value).second) {
      fail<FormatError>("two initializers are named {}", quote(tensor.name));
    }
  }

  NodeProto read_node(Message message, int depth) {
    if (++nodes_ > node_limit) {
      fail<UnsupportedError>("the model is past the limit of {} nodes", node_limit);
    }
    NodeProto node;
    while (message.next()) {
      switch (message.field()) {
        case 1: node.inputs.push_back(message.string()); break;
        case 2: node.outputs.push_back(message.string()); break;
        case 3: node.name = message.string(); break;
        case 4: node.type = message.string(); break;
        case 5: node.attributes.insert(read_attribute(message.message(), depth)); break;
        case 7: node.domain = normalize_domain(message.string()); break;
        case 8: node.overload = message.string(); break;
        default: message.skip();
      }
    }
    return node;
  }

  std::pair<std::string, Attribute> read_attribute(Message message, int depth) {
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
        case 5: value = constant(read_tensor(message.message(), source_).array, true); break;
        case 6:
          value = std::make_shared<const GraphProto>(read_graph(message.message(), depth + 1));
          break;
        case 7: message.append_to<float>(floats); break;
        case 8: message.append_to<int64_t>(integers); break;
        case 9: strings.push_back(message.string()); break;
        case 20: kind = message.number<int64_t>(); break;
        case 21: reference = message.string(); break;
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
        case 7: function.body.nodes.push_back(read_node(message.message(), 0)); break;
        case 9: read_opset(message.message(), function.opsets); break;
        case 10: identity.domain = normalize_domain(message.string()); break;
        case 11: function.defaults.insert(read_attribute(message.message(), 0)); break;
        case 13: identity.overload = message.string(); break;
        default: message.skip();
      }
    }
    sort_nodes(function.body, /*may_capture=*/false);
    model.functions[{identity.domain, identity.type, identity.overload}] = std::move(function);
  }

  const Source& source_;
  int64_t nodes_ = 0;
};

}  // namespace

ModelProto read_model(const Source& source, std::string_view name) {
  if (source.bytes.empty()) fail<FormatError>("{} is empty", name);
  refuse_lfs_pointer(source.bytes, name);
  try {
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
