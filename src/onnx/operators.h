#pragma once

#include <functional>
#include <map>
#include <string>

#include "onnx/call.h"

// The translations of ONNX's operators into src/ops, with one file for each family.

namespace plait::onnx {

/// Before opset 7 the arithmetic operators had their own rules for broadcasting.
constexpr int64_t oldest_opset = 7;
/// A newer one may have changed what an operator means.
constexpr int64_t newest_opset = 29;

/// The outputs of a node. A single tensor converts to it.
struct Results : Tensors {
  Results(const Tensor& result) : Tensors{result} {}         // NOLINT(google-explicit-constructor)
  Results(Tensors results) : Tensors(std::move(results)) {}  // NOLINT(google-explicit-constructor)
};

using Translation = std::function<Results(Call&)>;
using OperatorTable = std::map<std::string, Translation, std::less<>>;

OperatorTable elementwise_operators();
OperatorTable shape_operators();
OperatorTable creation_operators();
OperatorTable reduction_operators();
OperatorTable layer_operators();
OperatorTable attention_operators();

/// Null if the operator is not supported in the version that `opsets` give.
const Translation* find_operator(const NodeProto& node, const Opsets& opsets);

}  // namespace plait::onnx
