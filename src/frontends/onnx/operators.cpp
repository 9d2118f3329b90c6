#include "frontends/onnx/operators.h"

namespace plait::onnx {
namespace {

OperatorTable all_operators() {
  OperatorTable table;
  for (const auto family : {activation_operators,
                            attention_operators,
                            container_operators,
                            control_flow_operators,
                            conversion_operators,
                            convolution_operators,
                            creation_operators,
                            elementwise_operators,
                            image_operators,
                            indexing_operators,
                            layer_operators,
                            linear_attention_operators,
                            loss_operators,
                            machine_learning_operators,
                            normalization_operators,
                            optimizer_operators,
                            padding_operators,
                            pooling_operators,
                            quantization_operators,
                            random_operators,
                            recurrent_operators,
                            reduction_operators,
                            resize_operators,
                            shape_operators,
                            signal_operators,
                            slice_operators,
                            text_operators,
                            microsoft_attention_operators,
                            microsoft_layer_operators,
                            microsoft_quantization_operators}) {
    table.merge(family());
  }
  return table;
}

}  // namespace

int64_t newest_opset(std::string_view domain) {
  static const std::map<std::string_view, int64_t> versions{{"", 29},
                                                            {"ai.onnx.ml", 5},
                                                            {"ai.onnx.preview", 1},
                                                            {"ai.onnx.preview.training", 1},
                                                            {"com.microsoft", 1}};
  const auto found = versions.find(domain);
  return found == versions.end() ? 0 : found->second;
}

Translation find_operator(const NodeProto& node, const Opsets& opsets) {
  static const OperatorTable table = all_operators();
  const auto version = opsets.find(node.domain);
  if (version == opsets.end()) return nullptr;
  if (Translation custom = find_custom_operator(node)) return custom;
  if (version->second < 1 || version->second > newest_opset(node.domain) ||
      contains(node.type, ':')) {
    return nullptr;
  }
  const auto found = table.find(node.domain.empty() ? node.type : node.domain + "::" + node.type);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace plait::onnx
