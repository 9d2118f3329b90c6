#include "backends/cpu/whole_loops/loop_nest.h"

#include <queue>

#include "graph/primitives.h"

namespace plait::cpu {

LoopNest::LoopNest(const Node& loop) : loop_(loop) {
  for (const Tensor& operand : loop.inputs) outside_.emplace(operand, 0);
  survey(loop);
}

void LoopNest::survey(const Node& node) {
  // The evaluator recurses through what is computed on demand.
  constexpr int longest_chain = 32;
  const auto* loop = node.as<While>();
  for (const Function* function : nested_functions(node)) {
    for (int n = 0; n < count(function->inputs); ++n) {
      parameters_.emplace(function->inputs[n], Parameter{&node, n});
      const auto operand = outside_.find(operand_for(node, n));
      if (operand != outside_.end() && (loop == nullptr || n >= loop->carried)) {
        outside_.emplace(function->inputs[n], operand->second);
      }
    }
    for (const Node* inner : topological_order(function->outputs)) {
      if (is_control_flow(*inner)) survey(*inner);
      const bool is_leaf = inner->inputs.empty() && inner->as<Input>() == nullptr;
      if (!is_leaf && inner->as<Reindex>() == nullptr && inner->as<Map>() == nullptr) continue;
      int chain = 0;
      for (const Tensor& operand : inner->inputs) {
        chain = std::max(chain, outside_.contains(operand) ? outside_.at(operand) + 1 : INT_MAX);
      }
      if (chain <= longest_chain) outside_.emplace(inner->result(), chain);
    }
  }
}

bool LoopNest::batch_along(int result, int axis) {
  if (axis != no_axis && batch_ == 1) batch_ = loop_.types[result].shape[axis];
  bool is_possible = demand(loop_.result(result), axis);
  while (is_possible && !waiting_.empty()) {
    const Tensor next = waiting_.back();
    waiting_.pop_back();
    is_possible = pass_on(next, axes_.at(next));
  }
  return is_possible;
}

bool LoopNest::demand(const Tensor& tensor, int axis) {
  if (outside_.contains(tensor)) return true;
  if (axis != no_axis && shape_of(tensor)[axis] != batch_) return false;
  const auto [entry, is_new] = axes_.emplace(tensor, axis);
  if (is_new) waiting_.push_back(tensor);
  return entry->second == axis;
}

/// `source` is read at `indices`, in which the batch runs along index number `axis`.
bool LoopNest::pass_through(const Tensor& source, const Indices& indices, int axis) {
  std::vector<int> moving = sequence(0, count(indices));
  std::erase_if(moving, [&](int n) { return axis == no_axis || !uses_index(indices[n], axis); });
  if (moving.empty() || outside_.contains(source)) return demand(source, no_axis);
  return moving.size() == 1 && indices[moving[0]] == Expr::index(axis, batch_) &&
         demand(source, moving[0]);
}

bool LoopNest::pass_on(const Tensor& tensor, int axis) {
  const Node& node = Node::of(tensor);
  const auto all_from = [&](int first, int wanted) {
    return std::ranges::all_of(part(node.inputs, first),
                               [&](const Tensor& operand) { return demand(operand, wanted); });
  };
  if (node.as<Input>() != nullptr) {
    const auto [owner, position] = parameters_.at(tensor);
    const auto* loop = owner->as<While>();
    const bool is_carried = loop != nullptr && position < loop->carried;
    return demand(is_carried ? owner->result(position) : operand_for(*owner, position), axis);
  }
  if (is_control_flow(node)) return pass_to_nested(node, Node::result_of(tensor), axis);
  if (node.as<Map>() != nullptr || node.as<Reduce>() != nullptr) return all_from(0, axis);
  if (const auto* joining = node.as<Concat>()) return joining->axis != axis && all_from(0, axis);
  if (const auto* running = node.as<Scan>()) return running->axis != axis && all_from(0, axis);
  if (const auto* view = node.as<Reindex>()) {
    return pass_through(node.inputs[0], view->indices, axis) && all_from(1, no_axis);
  }
  if (const auto* lookup = node.as<Gather>()) {
    return pass_through(node.inputs[0], lookup->indices, axis) && all_from(1, axis);
  }
  if (const auto* scatter = node.as<Scatter>()) {
    if (axis == no_axis) return all_from(0, no_axis);
    const Atom* mover = scatter->indices[axis].atom();
    return mover != nullptr && mover->kind == Atom::Kind::Index && demand(node.inputs[0], axis) &&
           pass_through(tensor, scatter->indices, mover->id) && all_from(1, mover->id);
  }
  if (is_plain_contraction(node)) {
    const int rows = rank_of(tensor) - 2;
    const bool is_right_shared =
        axis == no_axis || axis == rows || shape_of(node.inputs[1])[axis] == 1;
    return demand(node.inputs[0], axis == rows + 1 ? no_axis : axis) &&
           demand(node.inputs[1], is_right_shared ? no_axis : axis);
  }
  return as_composite(tensor, repeat_active_name) != nullptr && axis == 0 && all_from(0, 0);
}

bool LoopNest::pass_to_nested(const Node& node, int result, int axis) {
  if (const auto* choice = node.as<Branch>()) {
    return pass_to_decision(node, node.inputs[0]) &&
           std::ranges::all_of(choice->cases, [&](const Function& body) {
             return demand(body.outputs[result], axis);
           });
  }
  const While& loop = *node.as<While>();
  if (!pass_to_decision(node, loop.condition.outputs[0])) return false;
  if (result >= loop.carried) {
    return axis != 0 && demand(loop.body.outputs[result], axis == no_axis ? no_axis : axis - 1);
  }
  return demand(loop.body.outputs[result], axis) && demand(node.inputs[result], axis) &&
         demand(loop.body.inputs[result], axis) && demand(loop.condition.inputs[result], axis);
}

bool LoopNest::pass_to_decision(const Node& node, Tensor decision) {
  if (is_map(decision, MapOp::Cast) && as<Composite>(input_of(decision)) != nullptr) {
    decision = Tensor(input_of(decision));
  }
  if (as_composite(decision, any_position_name) == nullptr) return demand(decision, no_axis);
  loosely_decided_.insert(&node);
  return demand(input_of(decision), 0);
}

bool LoopNest::may_decide_for_each_vector() const {
  return std::ranges::all_of(loosely_decided_, [&](const Node* node) {
    return std::ranges::none_of(node->results(),
                                [&](const Tensor& x) { return batch_axis(x) == no_axis; });
  });
}

int LoopNest::batch_axis(const Tensor& tensor) const {
  const auto found = axes_.find(tensor);
  return found == axes_.end() ? no_axis : found->second;
}

Shape LoopNest::own_shape(const Tensor& tensor) const {
  Shape shape = shape_of(tensor);
  if (const int axis = batch_axis(tensor); axis != no_axis) shape[axis] = 1;
  return shape;
}

std::pair<int, Shape> LoopNest::own_updates(const Node& scatter) const {
  Shape shape = shape_of(scatter.inputs[1]);
  const int axis = batch_axis(scatter.result());
  if (axis == no_axis) return {no_axis, shape};
  const int mover = scatter.as<Scatter>()->indices[axis].atom()->id;
  shape[mover] = 1;
  return {mover, shape};
}

bool LoopNest::is_small(const Shape& shape) {
  constexpr int64_t most_elements = 128;
  return is_static(shape) && element_count(shape).offset() <= most_elements;
}

Holding LoopNest::holding(const Tensor& tensor) const {
  if (outside_.contains(tensor)) return Holding::OnDemand;
  if (is_small(tensor)) return Holding::Registers;
  if (const auto parameter = parameters_.find(tensor); parameter != parameters_.end()) {
    const auto [owner, position] = parameter->second;
    const auto* loop = owner->as<While>();
    if (loop == nullptr || position >= loop->carried) return holding(operand_for(*owner, position));
  }
  return as<Reindex>(tensor) != nullptr ? Holding::OnDemand : Holding::Table;
}

Tensors LoopNest::overwritten_by(const Node& node) const {
  Tensors tables;
  for (const Tensor& result : node.results()) {
    if (holding(result) != Holding::Table) continue;
    const std::optional<int> earlier = earlier_version(result);
    if (earlier && holding(node.inputs[*earlier]) == Holding::Table) {
      tables.push_back(node.inputs[*earlier]);
    }
  }
  return tables;
}

/// This is Kahn's algorithm. Keeping to the depth-first order otherwise keeps few values live.
std::optional<Nodes> LoopNest::order_of(const Function& function) const {
  const Nodes nodes = topological_order(function.outputs);
  const Uses uses(function);
  std::unordered_map<const Node*, int> numbers;
  for (const Node* node : nodes) numbers.emplace(node, count(numbers));
  std::vector<std::vector<int>> followers(nodes.size());
  std::vector<int> awaited(nodes.size());
  const auto put_before = [&](const Node* first, int second) {
    followers[numbers.at(first)].push_back(second);
    ++awaited[second];
  };
  for (int n = 0; n < count(nodes); ++n) {
    for (const Tensor& operand : nodes[n]->inputs) put_before(&Node::of(operand), n);
    for (const Tensor& table : overwritten_by(*nodes[n])) {
      const Nodes& readers = uses.users(table);
      if (uses.is_output(table) || std::ranges::count(readers, nodes[n]) > 1) return std::nullopt;
      for (const Node* reader : readers) {
        if (reader != nodes[n]) put_before(reader, n);
      }
    }
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int n = 0; n < count(nodes); ++n) {
    if (awaited[n] == 0) ready.push(n);
  }
  Nodes order;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    order.push_back(nodes[next]);
    for (const int follower : followers[next]) {
      if (--awaited[follower] == 0) ready.push(follower);
    }
  }
  return order.size() == nodes.size() ? std::optional(order) : std::nullopt;
}

}  // namespace plait::cpu
