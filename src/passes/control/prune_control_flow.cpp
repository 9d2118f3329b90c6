#include <deque>

#include "graph/control_flow.h"
#include "graph/primitives.h"
#include "passes/passes.h"

// Liveness spreads through all nested functions from one list of work, so each tensor is visited
// once however deeply loops nest.

namespace plait {
namespace {

/// One function as one node uses it. Two nodes may share a function, and need other parts of it.
struct LiveScope {
  const Function* function;
  LiveScope* outer = nullptr;
  const Node* owner = nullptr;
  TensorSet live = {};
  /// In the order of `nested_functions`.
  std::unordered_map<const Node*, std::vector<LiveScope*>> inner = {};
};

class Pruner {
 public:
  Function run(const Function& function) {
    LiveScope& top = scopes_.emplace_back(LiveScope{&function});
    need(top, function.outputs);
    while (!waiting_.empty()) {
      const auto [scope, tensor] = waiting_.back();
      waiting_.pop_back();
      visit(*scope, tensor);
    }
    return {function.inputs, rebuild(top, function.outputs)};
  }

 private:
  void need(LiveScope& scope, const Tensors& tensors) {
    for (const Tensor& tensor : tensors) {
      if (scope.live.insert(tensor).second) waiting_.emplace_back(&scope, tensor);
    }
  }

  void visit(LiveScope& scope, const Tensor& tensor) {
    const Node& node = Node::of(tensor);
    if (node.as<Input>() != nullptr && scope.owner != nullptr) {
      const int position = position_among(scope.function->inputs, tensor).value();
      need(*scope.outer, {operand_for(*scope.owner, position)});
      const auto* loop = scope.owner->as<While>();
      if (loop != nullptr && position < loop->carried) {
        need(*scope.outer, {scope.owner->result(position)});
      }
    }
    if (!is_control_flow(node)) return need(scope, node.inputs);
    const int result = Node::result_of(tensor);
    const auto* loop = node.as<While>();
    const std::vector<LiveScope*>& nested = enter(scope, node);
    for (LiveScope* body : part(nested, loop != nullptr ? 1 : 0)) {
      need(*body, {body->function->outputs[result]});
    }
    if (loop != nullptr && result < loop->carried) need(scope, {node.inputs[result]});
  }

  const std::vector<LiveScope*>& enter(LiveScope& scope, const Node& node) {
    std::vector<LiveScope*>& nested = scope.inner[&node];
    if (!nested.empty()) return nested;
    for (const Function* function : nested_functions(node)) {
      nested.push_back(&scopes_.emplace_back(LiveScope{function, &scope, &node}));
    }
    if (const auto* loop = node.as<While>()) {
      need(*nested[0], loop->condition.outputs);
    } else {
      need(scope, {node.inputs[0]});
    }
    if (binds_within(node)) need(scope, node.results());
    return nested;
  }

  static Tensors rebuild(const LiveScope& scope, const Tensors& outputs) {
    Renaming renamed;
    const auto is_dead = [&](const Tensor& tensor) { return !scope.live.contains(tensor); };
    for (const Node* node : topological_order(outputs, is_dead)) {
      const OriginScope origin(node->origin);
      if (is_control_flow(*node)) {
        narrow(scope, *node, renamed);
      } else {
        renamed.set(node->results(), node->with_inputs(renamed(node->inputs)));
      }
    }
    return renamed(outputs);
  }

  static void narrow(const LiveScope& scope, const Node& node, Renaming& renamed) {
    const std::vector<LiveScope*>& nested = scope.inner.at(&node);
    const auto* loop = node.as<While>();
    const int carried = loop != nullptr ? loop->carried : 0;
    std::vector<int> results = sequence(0, count(node.types));
    std::erase_if(results, [&](int n) { return !scope.live.contains(node.result(n)); });
    std::vector<int> inputs = sequence(0, count(nested[0]->function->inputs));
    std::erase_if(inputs, [&](int n) {
      if (n < carried) return !scope.live.contains(node.result(n));
      return std::ranges::none_of(nested, [&](const LiveScope* inside) {
        return inside->live.contains(inside->function->inputs[n]);
      });
    });
    Tensors operands = map_each(inputs, [&](int n) { return renamed(operand_for(node, n)); });
    std::vector<Function> functions = map_each(nested, [&](const LiveScope* inside) -> Function {
      const Function& whole = *inside->function;
      const bool is_condition = loop != nullptr && inside == nested[0];
      return {pick(whole.inputs, inputs),
              rebuild(*inside, is_condition ? whole.outputs : pick(whole.outputs, results))};
    });
    const Tensors kept = pick(node.results(), results);
    if (loop == nullptr) {
      return renamed.set(kept, branch(renamed(node.inputs[0]), std::move(functions), operands));
    }
    // A node without operands would pass for a leaf.
    if (operands.empty()) {
      operands.push_back(constant(Scalar::from_integer(0, DType::Int64)));
      for (Function& function : functions) function.inputs = {input("", type_of(operands[0]))};
    }
    const auto still_carried = std::ranges::count_if(results, [&](int n) { return n < carried; });
    renamed.set(kept, repeat_while({functions[0], functions[1], static_cast<int>(still_carried),
                                    loop->bound},
                                   operands));
  }

  std::deque<LiveScope> scopes_;
  std::vector<std::pair<LiveScope*, Tensor>> waiting_;
};

}  // namespace

Function prune_control_flow(const Function& function) {
  const auto is_nested = [](const Node* node) { return is_control_flow(*node); };
  if (std::ranges::none_of(topological_order(function.outputs), is_nested)) return function;
  return Pruner().run(function);
}

}  // namespace plait
