#include "backends/work.h"

namespace plait {

Expr operation_count(const Function& body) {
  Expr total = 0;
  for (const Node* node : topological_order(body.outputs)) {
    const bool is_arithmetic = node->as<Map>() != nullptr || node->as<Reduce>() != nullptr;
    if (is_arithmetic && is_float(node->inputs.back().dtype())) {
      total = total + element_count(shape_of(node->inputs.back()));
    }
  }
  return total;
}

bool is_per_row(const Function& body, const Tensor& result) {
  return element_count(shape_of(result)) != element_count(shape_of(body.outputs[0]));
}

bool is_row_contiguous(const RowSpace& rows, const Nodes& reductions) {
  if (reductions.empty()) return !contains(rows.row_axes, varying_axes(rows.shape).back());
  const Node& first = *reductions[0];
  return first.as<Reduce>()->axes.back() == varying_axes(shape_of(first.inputs[0])).back();
}

bool is_elementwise(const Function& body) {
  const auto is_small = [&](const Tensor& result) { return is_per_row(body, result); };
  return reductions_of(body).empty() && std::ranges::none_of(body.outputs, is_small);
}

std::vector<int> buffers_of_call(const Group& group) {
  const Node& node = Node::of(group.body.outputs[0]);
  const Tensors buffers = joined(group.body.inputs, node.results());
  TensorMap<int> numbers;
  for (int n = 0; n < count(buffers); ++n) numbers.emplace(buffers[n], n);
  return map_each(joined(node.inputs, node.results()),
                  [&](const Tensor& tensor) { return numbers.at(tensor); });
}

}  // namespace plait
