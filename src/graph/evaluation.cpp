#include "graph/evaluation.h"

#include "graph/primitives.h"

namespace plait {
namespace {

EvaluationHook evaluation_hook = [](const Tensors& /*tensors*/) -> Tensors {
  throw Error("a tensor cannot be computed before Plait's library has finished loading");
};

}  // namespace

void set_evaluation_hook(EvaluationHook hook) { evaluation_hook = hook; }

void eval(const Tensors& tensors) {
  const auto is_computed = [](const Tensor& tensor) { return as<Constant>(tensor) != nullptr; };
  if (!std::ranges::all_of(tensors, is_computed)) evaluation_hook(tensors);
}

const Array& elements_of(const Tensor& tensor) {
  if (!tensor.is_traced()) {
    if (as<Constant>(tensor) == nullptr) evaluation_hook({tensor});
    return array_of(tensor);
  }
  const Node& node = Node::of(tensor);
  if (node.values.empty()) node.values = evaluation_hook(node.results());
  return array_of(node.values[Node::result_of(tensor)]);
}

}  // namespace plait
