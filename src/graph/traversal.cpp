#include "graph/traversal.h"

#include <bitset>

#include "graph/primitives.h"

namespace plait {
namespace {

/// A graph's serials come in runs, so at a bit each, those of a large one stay in the caches.
class NodeSet {
 public:
  /// Adds the node, and says whether it is new.
  bool insert(const Node& node) {
    auto bit = runs_[node.serial / run_length][node.serial % run_length];
    if (bit) return false;
    bit = true;
    return true;
  }

 private:
  static constexpr size_t run_length = 256;
  std::unordered_map<uint64_t, std::bitset<run_length>> runs_;
};

}  // namespace

std::optional<int> position_among(const Tensors& tensors, const Tensor& wanted) {
  for (int n = 0; n < count(tensors); ++n) {
    if (same(tensors[n], wanted)) return n;
  }
  return std::nullopt;
}

std::optional<MapOp> combining_op(const Node& node) {
  if (const auto* reduction = node.as<Reduce>()) return reduction->op;
  if (const auto* running = node.as<Scan>()) return running->op;
  const auto* scatter = node.as<Scatter>();
  return scatter != nullptr ? scatter->op : std::nullopt;
}

bool uses_symbols(const Node& node) {
  bool found = false;
  for_each_expression(node, [&](const Expr& value) {
    for_each_variable(value, [&](const Atom& atom) { found |= atom.kind == Atom::Kind::Symbol; });
  });
  if (found || !is_host_step(node)) return found;
  const auto needs_symbols = [](const Node* inner) {
    return inner->as<Bind>() != nullptr || uses_symbols(*inner);
  };
  return std::ranges::any_of(nested_functions(node), [&](const Function* body) {
    return std::ranges::any_of(topological_order(body->outputs), needs_symbols);
  });
}

Nodes topological_order(const Tensors& outputs, const std::function<bool(const Tensor&)>& stop) {
  Nodes order;
  NodeSet seen;
  std::vector<std::pair<const Node*, size_t>> path;
  const auto enter = [&](const Tensor& tensor) {
    if (stop && stop(tensor)) return;
    if (seen.insert(Node::of(tensor))) path.emplace_back(&Node::of(tensor), 0);
  };
  for (const Tensor& output : outputs) {
    enter(output);
    while (!path.empty()) {
      auto& [node, next_input] = path.back();
      if (next_input < node->inputs.size()) {
        enter(node->inputs[next_input++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

Uses::Uses(const Function& function) : outputs_(function.outputs.begin(), function.outputs.end()) {
  for (const Node* node : topological_order(function.outputs)) {
    for (const Tensor& operand : node->inputs) users_[operand].push_back(node);
  }
}

const Nodes& Uses::users(const Tensor& tensor) const {
  static const Nodes none;
  const auto found = users_.find(tensor);
  return found == users_.end() ? none : found->second;
}

int Uses::total(const Tensor& tensor) const {
  return count(users(tensor)) + (is_output(tensor) ? 1 : 0);
}

void Renaming::set(const Tensors& from, const Tensors& to) {
  for (int position = 0; position < count(from); ++position) {
    // Most passes change few nodes, and then their table stays small.
    if (same(from[position], to[position])) {
      renamed_.erase(from[position]);
    } else {
      renamed_.insert_or_assign(from[position], to[position]);
    }
  }
}

Tensor Renaming::operator()(const Tensor& tensor) const {
  const auto found = renamed_.find(tensor);
  return found == renamed_.end() ? tensor : found->second;
}

Tensors Renaming::operator()(const Tensors& tensors) const {
  return map_each(tensors, [&](const Tensor& tensor) { return (*this)(tensor); });
}

Function rewrite(const Function& function, const RewriteRule& rule) {
  Renaming renamed;
  for (const Node* node : topological_order(function.outputs)) {
    const OriginScope scope(node->origin);
    const std::optional<Tensors> replaced = rule(*node, renamed);
    renamed.set(node->results(), replaced ? *replaced : node->with_inputs(renamed(node->inputs)));
  }
  return {function.inputs, renamed(function.outputs)};
}

Function with_renamed_inputs(const Function& function, const Renaming& inputs) {
  return rewrite(function, [&](const Node& node, const Renaming& /*renamed*/) {
    return node.as<Input>() != nullptr ? std::optional(inputs(node.results())) : std::nullopt;
  });
}

Tensors call(const Function& function, const Tensors& arguments) {
  Renaming renamed;
  renamed.set(function.inputs, arguments);
  for (const Node* node : topological_order(function.outputs)) {
    if (node->inputs.empty()) continue;
    renamed.set(node->results(), Node::make(node->operation, renamed(node->inputs), node->types));
  }
  return renamed(function.outputs);
}

TensorSet independent_of_inputs(const Function& function) {
  TensorSet found;
  const auto is_found = [&](const Tensor& tensor) { return found.contains(tensor); };
  for (const Node* node : topological_order(function.outputs)) {
    if (node->as<Input>() != nullptr || !std::ranges::all_of(node->inputs, is_found)) continue;
    if (uses_symbols(*node) || is_host_step(*node)) continue;
    if (node->as<Composite>() != nullptr && node->as<Composite>()->name == transient_name) continue;
    for (const Tensor& result : node->results()) found.insert(result);
  }
  return found;
}

std::vector<const Function*> nested_functions(const Node& node) {
  const auto address = [](const Function& function) { return &function; };
  if (const auto* branch = node.as<Branch>()) return map_each(branch->cases, address);
  if (const auto* loop = node.as<While>()) return {&loop->condition, &loop->body};
  if (const auto* composite = node.as<Composite>()) return {&composite->body};
  return {};
}

void for_each_expression(const Node& node, const std::function<void(const Expr&)>& visit) {
  const auto visit_all = [&](const std::vector<Expr>& values) {
    for (const Expr& value : values) visit(value);
  };
  for (const TensorType& type : node.types) visit_all(type.shape);
  if (const auto* literal = node.as<Literal>()) visit_all(literal->values);
  if (const auto* iota = node.as<Iota>()) visit(iota->value);
  if (const auto* view = node.as<Reindex>()) visit_all(joined(view->indices, view->conditions));
  if (const auto* gather = node.as<Gather>()) visit_all(gather->indices);
  if (const auto* loop = node.as<While>(); loop != nullptr && loop->bound) visit(*loop->bound);
  if (const auto* scatter = node.as<Scatter>()) {
    visit_all(joined(scatter->indices, scatter->conditions));
  }
}

}  // namespace plait
