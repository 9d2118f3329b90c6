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
  for (const auto family : {elementwise_operators, shape_operators, creation_operators,
                            reduction_operators, layer_operators, attention_operators}) {
    table.merge(family());
  }
  return table;
}

}  // namespace

const Translation* find_operator(const NodeProto& node, const Opsets& opsets) {
  static const OperatorTable table = all_operators();
  const auto version = opsets.find(node.domain);
  if (!node.domain.empty() || version == opsets.end() || version->second < oldest_opset ||
      version->second > newest_opset) {
    return nullptr;
  }
  const auto found = table.find(node.type);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace plait::onnx
