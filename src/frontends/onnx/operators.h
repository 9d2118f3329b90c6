#pragma once

#include <functional>
#include <map>
#include <string>

#include "frontends/onnx/input_checks.h"
#include "graph/node.h"
#include "ops/core/core.h"
#include "runtime/builtins/externs.h"

// The translations of ONNX's operators into src/ops, with one file for each family.

namespace plait::onnx {

/// The newest version of a domain that Plait knows, or 0. A newer one may have changed what an
/// operator means.
int64_t newest_opset(std::string_view domain);

/// The outputs of a node, from one or from several.
struct Results : Values {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(const Tensor& result) : Values{result} {}
  Results(const Value& result) : Values{result} {}
  Results(const Tensors& results) : Values(results.begin(), results.end()) {}
  Results(Values results) : Values(std::move(results)) {}
  // NOLINTEND(google-explicit-constructor)
};

using Translation = std::function<Results(Call&)>;
/// Outside the default domain, a name is written "com.microsoft::Gelu".
using OperatorTable = std::map<std::string, Translation, std::less<>>;

OperatorTable activation_operators();
OperatorTable attention_operators();
OperatorTable container_operators();
OperatorTable control_flow_operators();
OperatorTable conversion_operators();
OperatorTable creation_operators();
OperatorTable elementwise_operators();
OperatorTable image_operators();
OperatorTable indexing_operators();
OperatorTable layer_operators();
OperatorTable normalization_operators();
OperatorTable quantization_operators();
OperatorTable random_operators();
OperatorTable recurrent_operators();
OperatorTable reduction_operators();
OperatorTable resize_operators();
OperatorTable shape_operators();
OperatorTable signal_operators();
OperatorTable text_operators();
OperatorTable training_operators();
OperatorTable window_operators();
OperatorTable ml_feature_operators();
OperatorTable ml_predictor_operators();
OperatorTable ml_tree_operators();
OperatorTable microsoft_attention_operators();
OperatorTable microsoft_expert_operators();
OperatorTable microsoft_text_operators();
OperatorTable microsoft_layer_operators();
OperatorTable microsoft_quantization_operators();

/// Null if the operator is not supported in the version that `opsets` give.
Translation find_operator(const NodeProto& node, const Opsets& opsets);
/// Null unless a user has registered one.
Translation find_custom_operator(const NodeProto& node);

bool may_draw_numbers(const NodeProto& node, int64_t opset);

/// Has the plan call `function`, for work that is sequential or textual by nature. The name must
/// stand for that one function, which captures nothing: its settings are `attributes` and `inputs`.
/// The function makes the strings of a result with `keep_string`.
///
/// A result whose size depends on data is declared at its largest, beside a count. The caller then
/// narrows it to `bind_size` of that count.
Tensors call_host(std::string_view name, HostFunction function, Tensors inputs,
                  std::vector<TensorType> results, plait::Attributes attributes = {});

}  // namespace plait::onnx
