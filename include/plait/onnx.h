#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plait/tensor.h"

namespace plait::onnx {

using NodeAttribute = std::variant<int64_t, double, std::string, Tensor, std::vector<int64_t>,
                                   std::vector<double>, std::vector<std::string>>;
using NodeAttributes = std::map<std::string, NodeAttribute>;

/// Builds a node's outputs with Plait's operators. An input that the node leaves out is empty.
using CustomOperator =
    std::function<Tensors(const std::vector<std::optional<Tensor>>& inputs, const NodeAttributes&)>;

/// Gives a meaning to the nodes of this domain and type, in every version, in place of any that
/// they had. The function is traced when a model compiles, and its work fuses with the rest.
PLAIT_API void register_operator(const std::string& domain, const std::string& name,
                                 CustomOperator function);

}  // namespace plait::onnx
