#include "onnx/operators.h"

#include "graph/known_values.h"

namespace plait::onnx {
namespace {

/// The branch is chosen while tracing, and each outcome is a variant.
Results translate_if(Call& call) {
  const std::optional<std::vector<Expr>> known = known_values(call.input(0));
  const bool is_true =
      known && known->size() == 1 ? specialize(known->front()) != 0 : call.scalar(0).real() != 0;
  call.ignore(is_true ? "else_branch" : "then_branch");
  return call.import_subgraph(is_true ? "then_branch" : "else_branch");
}

OperatorTable all_operators() {
  OperatorTable table{{"If", translate_if}};
  for (const auto family : {activation_operators,
                            attention_operators,
                            conversion_operators,
                            convolution_operators,
                            creation_operators,
                            detection_operators,
                            elementwise_operators,
                            indexing_operators,
                            layer_operators,
                            linear_attention_operators,
                            loss_operators,
                            machine_learning_operators,
                            matrix_operators,
                            normalization_operators,
                            optimizer_operators,
                            padding_operators,
                            pooling_operators,
                            quantization_operators,
                            random_operators,
                            recurrent_operators,
                            reduction_operators,
                            resize_operators,
                            sampling_operators,
                            shape_operators,
                            signal_operators,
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

const Translation* find_operator(const NodeProto& node, const Opsets& opsets) {
  static const OperatorTable table = all_operators();
  const auto version = opsets.find(node.domain);
  if (version == opsets.end() || version->second < 1 ||
      version->second > newest_opset(node.domain) || contains(node.type, ':')) {
    return nullptr;
  }
  const auto found = table.find(node.domain.empty() ? node.type : node.domain + "::" + node.type);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace plait::onnx
