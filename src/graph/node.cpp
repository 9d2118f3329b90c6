#include "graph/node.h"

#include <utility>

#include "base/text.h"

namespace plait {
namespace {

thread_local std::string current_origin;

}  // namespace

OriginScope::OriginScope(std::string origin)
    : previous_(std::exchange(current_origin, std::move(origin))) {}

OriginScope::~OriginScope() { current_origin = std::move(previous_); }

Tensors Node::make(Operation operation, Tensors inputs, std::vector<TensorType> types) {
  for (const TensorType& type : types) {
    // Refuses absurd sizes here, before anything is allocated for them.
    checked_byte_count(type.dtype, map_each(type.shape, [](const Expr& size) {
                         return size.constant().value_or(1);
                       }));
  }
  const auto node = std::make_shared<Node>();
  node->operation = std::move(operation);
  node->inputs = std::move(inputs);
  node->types = std::move(types);
  node->origin = current_origin;
  return node->results();
}

const Node& Node::of(const Tensor& tensor) {
  if (!tensor.node_) fail<ArgumentError>("the tensor has not been given a value");
  return *tensor.node_;
}

/// The outermost destructor releases the whole chain in a loop, since recursion would overflow the
/// stack on a deep graph.
Node::~Node() {
  thread_local Tensors* pending = nullptr;
  if (pending != nullptr) {
    std::ranges::move(inputs, std::back_inserter(*pending));
    return;
  }
  pending = &inputs;
  while (!inputs.empty()) {
    const Tensor last = std::move(inputs.back());
    inputs.pop_back();
  }
  pending = nullptr;
}

Tensor Node::result(int position) const {
  Tensor tensor;
  tensor.node_ = shared_from_this();
  tensor.result_ = position;
  return tensor;
}

Tensors Node::results() const {
  return map_each(sequence(0, count(types)), [&](int position) { return result(position); });
}

Tensors Node::with_inputs(Tensors replacements) const {
  if (std::ranges::equal(inputs, replacements, same)) return results();
  const OriginScope scope(origin);
  return make(operation, std::move(replacements), types);
}

bool is_map(const Tensor& tensor, MapOp op) {
  const auto* map = as<Map>(tensor);
  return map != nullptr && map->op == op;
}

const Composite* as_composite(const Tensor& tensor, std::string_view name) {
  const auto* composite = as<Composite>(tensor);
  return composite != nullptr && composite->name == name ? composite : nullptr;
}

}  // namespace plait
