#include "graph/node.h"

#include <utility>

#include "base/text.h"
#include "graph/pending.h"

namespace plait {
namespace {

thread_local std::string current_origin;

/// The estimate counts a shared operand once for each path, so it can double with each node.
constexpr int64_t largest_backlog = int64_t{1} << 40;

}  // namespace

const std::string& OriginScope::current() { return current_origin; }

OriginScope::OriginScope(std::string origin)
    : previous_(std::exchange(current_origin, std::move(origin))) {}

OriginScope::~OriginScope() { current_origin = std::move(previous_); }

Tensors Node::make(Operation operation, Tensors inputs, std::vector<TensorType> types) {
  for (const TensorType& type : types) {
    if (std::holds_alternative<Constant>(operation)) break;
    // Refuses absurd sizes here, before anything is allocated for them.
    checked_byte_count(type.dtype, map_each(type.shape, [](const Expr& size) {
                         return size.constant().value_or(1);
                       }));
  }
  const auto node = std::make_shared<Node>();
  node->operation = std::move(operation);
  node->inputs = std::move(inputs);
  node->types = std::move(types);
  node->is_watched = watcher() != nullptr;
  node->origin = node->is_watched && current_origin.empty() ? watcher()() : current_origin;
  node->serial = next_serial();
  node->follows_axis = node->as<Input>() != nullptr && node->as<Input>()->is_axis;
  for (const Tensor& operand : node->inputs) {
    node->follows_axis |= of(operand).follows_axis;
    node->is_traced |= of(operand).is_traced;
    node->reads_borrowed |= reads_borrowed_memory(operand);
    node->backlog = std::min(node->backlog + of(operand).backlog + 1, largest_backlog);
  }
  if (const auto* stored = node->as<Constant>()) {
    node->backlog = add_to_backlog(stored->weight->array);
  } else if (!node->is_traced) {
    node->is_traced = node->as<Input>() != nullptr || uses_symbols(*node);
  }
  return node->results();
}

const Node& Node::of(const Tensor& tensor) {
  if (!tensor.node_) fail<ArgumentError>("the tensor has not been given a value");
  const Node& node = *tensor.node_;
  return node.is_computed.load(std::memory_order_acquire) ? *node.values[tensor.result_].node_
                                                          : node;
}

bool Node::is_sole_owner(const Tensor& tensor) {
  const Node& node = *tensor.node_;
  return tensor.node_.use_count() == 1 &&
         (!node.is_computed || is_sole_owner(node.values[tensor.result_]));
}

uint64_t Node::next_serial() {
  static std::atomic<uint64_t> clock = 1;
  return clock.fetch_add(1, std::memory_order_relaxed);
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
  Tensors all;
  all.reserve(types.size());
  for (int position = 0; position < count(types); ++position) all.push_back(result(position));
  return all;
}

Tensors Node::with_inputs(Tensors replacements) const {
  if (std::ranges::equal(inputs, replacements, same)) return results();
  const OriginScope scope(origin);
  return make(operation, std::move(replacements), types);
}

std::function<std::string()>& watcher() {
  thread_local std::function<std::string()> locate;
  return locate;
}

std::vector<int> indexed_axes(const Node& node) {
  if (const auto* gather = node.as<Gather>()) return gather->axes;
  return node.as<Scatter>() != nullptr ? node.as<Scatter>()->axes : std::vector<int>();
}

bool is_host_step(const Node& node) {
  if (const auto* loop = node.as<While>()) return !loop->batch_axes;
  return node.as<Extern>() != nullptr || node.as<Branch>() != nullptr || node.as<Bind>() != nullptr;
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
