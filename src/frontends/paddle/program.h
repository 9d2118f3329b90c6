#pragma once

#include "graph/node.h"
#include "plait/model.h"

// A program of Paddle 3, as its JSON has it. Values are numbered, and 0 stands for none.

namespace plait::paddle {

/// Bools are integers here. A list is of integers unless it has a float.
using Attribute =
    std::variant<std::monostate, int64_t, double, std::string, Sizes, std::vector<double>>;

struct Block;

struct Operation {
  /// Such as "conv2d", "builtin.combine" or "cf.yield".
  std::string type;
  /// Paddle does not name operations, so this has its first result, and the layer that made it.
  std::string label;
  std::map<std::string, Attribute, std::less<>> attributes;
  Sizes inputs;
  Sizes results;
  /// The type of the first result, if that is a tensor.
  std::optional<TensorInfo> declared;
  std::vector<Block> blocks;
};

struct Block {
  /// Each has its number, and its type if it is a tensor.
  std::vector<std::pair<int64_t, std::optional<TensorInfo>>> arguments;
  std::vector<Operation> operations;
};

/// `name` is for errors.
Block read_program(std::string_view json, const std::string& name);

/// Reads a .pdiparams file, whose tensors follow each other in the order of their names.
NamedTensors read_weights(const std::filesystem::path& path,
                          const std::map<std::string, TensorInfo>& declared);

/// Takes the name in an attribute, such as "float32", or in a type, such as "0.t_f32".
DType dtype_named(std::string_view name);

}  // namespace plait::paddle
