#include "graph/control_flow.h"

#include "graph/primitives.h"

namespace plait {

bool is_counted(const While& loop) {
  const std::optional<Scalar> truth = repeated_constant(loop.condition.outputs[0]);
  return loop.bound && truth && truth->integer() != 0;
}

Function always_true(const Tensors& operands) {
  return trace_like(operands, [](const Tensors& /*inside*/) -> Tensors {
    return {constant(Scalar::from_integer(1, DType::Bool))};
  });
}

std::optional<int64_t> counter_step(const While& loop, int position) {
  const Tensor& next = loop.body.outputs[position];
  if (type_of(next) != TensorType{DType::Int64, {}} || !is_map(next, MapOp::Add) ||
      !same(input_of(next), loop.body.inputs[position])) {
    return std::nullopt;
  }
  const std::optional<Scalar> step = repeated_constant(input_of(next, 1));
  return step ? std::optional(step->integer()) : std::nullopt;
}

Nodes nodes_within(const Function& function) {
  Nodes all;
  for (const Node* node : topological_order(function.outputs)) {
    all.push_back(node);
    for (const Function* nested : nested_functions(*node)) {
      all = joined(std::move(all), nodes_within(*nested));
    }
  }
  return all;
}

bool binds_within(const Node& node) {
  return std::ranges::any_of(nested_functions(node), [](const Function* nested) {
    return std::ranges::any_of(topological_order(nested->outputs), [](const Node* inner) {
      return inner->as<Bind>() != nullptr || binds_within(*inner);
    });
  });
}

Operation with_nested_functions(const Node& node,
                                const std::function<Function(const Function&)>& transform) {
  if (const auto* choice = node.as<Branch>()) return Branch{map_each(choice->cases, transform)};
  While loop = *node.as<While>();
  loop.condition = transform(loop.condition);
  loop.body = transform(loop.body);
  return loop;
}

std::optional<int> earlier_version(const Tensor& value) {
  const int result = Node::result_of(value);
  if (as<Scatter>(value) != nullptr) return 0;
  if (const auto* loop = as<While>(value); loop != nullptr && result < loop->carried) return result;
  const auto* choice = as<Branch>(value);
  if (choice == nullptr) return std::nullopt;
  std::optional<int> common;
  for (const Function& body : choice->cases) {
    const std::optional<int> input =
        position_among(body.inputs, first_version(body.outputs[result]));
    if (!input || common.value_or(*input + 1) != *input + 1) return std::nullopt;
    common = *input + 1;
  }
  return common;
}

Tensor first_version(Tensor value) {
  while (const std::optional<int> earlier = earlier_version(value)) {
    value = Tensor(input_of(value, *earlier));
  }
  return value;
}

}  // namespace plait
