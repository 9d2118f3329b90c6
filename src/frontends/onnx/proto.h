#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "plait/model.h"

// The parts of an ONNX file that decide what it computes. Nothing here refers to the file.

namespace plait::onnx {

/// The type with this number in TensorProto.DataType. Throws UnsupportedError if Plait lacks it.
DType element_type(int64_t code);

struct GraphProto;

/// In a function's body: stands for the attribute of this name at the call.
struct AttributeReference {
  std::string name;
};

/// std::monostate is any kind of attribute that no supported operator has.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, Tensor,
                               std::vector<int64_t>, std::vector<double>, std::vector<std::string>,
                               std::shared_ptr<const GraphProto>, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeProto {
  /// The node's name, or else that of its first output.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }

  std::string name;
  std::string type;
  /// Empty for the default domain.
  std::string domain;
  std::string overload;
  /// An empty name is an optional input or output that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
};

struct GraphProto {
  /// Each node comes after those that it reads from.
  std::vector<NodeProto> nodes;
  std::map<std::string, Tensor> initializers;
  /// The inputs that have no initializer.
  std::vector<TensorInfo> inputs;
  /// The inputs that have an initializer, in a model whose version lets a call replace them.
  std::vector<TensorInfo> overridable;
  std::vector<TensorInfo> outputs;
  /// What the graph reads from enclosing graphs.
  std::vector<std::string> captures;
};

/// The version of each domain.
using Opsets = std::map<std::string, int64_t>;

struct FunctionProto {
  GraphProto body;
  Attributes defaults;
  Opsets opsets;
};

struct ModelProto {
  /// The function that a node calls, or null.
  const FunctionProto* function_of(const NodeProto& node) const {
    const auto found = functions.find({node.domain, node.type, node.overload});
    return found == functions.end() ? nullptr : &found->second;
  }

  GraphProto graph;
  ModelMetadata metadata;
  Opsets opsets;
  /// The key is the domain, the name and the overload.
  std::map<std::tuple<std::string, std::string, std::string>, FunctionProto> functions;
};

}  // namespace plait::onnx
