#include "compute/axes.h"

#include <set>

#include "autodiff/rules.h"
#include "graph/known_values.h"
#include "graph/pending.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait {
namespace {

using namespace ops;

// An index and a note about one are both Externs, which no pass looks into.
constexpr std::string_view axis_name = "an index of compute";
constexpr std::string_view note_name = "a reduction over a free axis";

bool is_named(const Tensor& tensor, std::string_view name) {
  return as<Extern>(tensor) != nullptr && as<Extern>(tensor)->name == name;
}

std::optional<MapOp> operation_of(const Tensor& note) {
  const Attributes& attributes = as<Extern>(note)->attributes;
  if (attributes.empty()) return std::nullopt;
  return static_cast<MapOp>(std::get<int64_t>(attributes.at("op")));
}

bool is_outside_formulas(const Tensor& tensor) { return !Node::of(tensor).follows_axis; }

/// Finds the part of the graph behind `root` that indices enter, or nothing if one is still free.
std::optional<Nodes> closed_formula(const Tensor& root) {
  std::unordered_map<const Node*, std::set<const Node*>> free_axes;
  Nodes formula;
  for (const Node* node : topological_order({root}, is_outside_formulas)) {
    if (is_named(node->result(), axis_name)) free_axes[node].insert(node);
    for (const Tensor& operand : node->inputs) {
      const auto found = free_axes.find(&Node::of(operand));
      if (found == free_axes.end()) continue;
      const std::set<const Node*> inherited = found->second;
      free_axes[node].insert(inherited.begin(), inherited.end());
    }
    if (is_named(node->result(), note_name)) free_axes[node].erase(&Node::of(node->inputs[1]));
    if (free_axes.contains(node)) formula.push_back(node);
  }
  return free_axes[&Node::of(root)].empty() ? std::optional(formula) : std::nullopt;
}

/// Makes the formula a function of the tensors that it reads, which are added to `arguments`. The
/// integers stay in it, since they may be parts of indices.
Function extract(const Nodes& formula, Tensors& arguments) {
  const std::unordered_set<const Node*> inside(formula.begin(), formula.end());
  Function function;
  Renaming renamed;
  TensorSet seen;
  for (const Node* node : formula) {
    for (const Tensor& operand : node->inputs) {
      if (inside.contains(&Node::of(operand)) || is_named(node->result(), axis_name) ||
          !seen.insert(operand).second)
        continue;
      const Shape& shape = shape_of(operand);
      if (const std::optional<Expr> number = formula_of(operand);
          number && !number->has_indices()) {
        renamed.set({operand}, {broadcast_to(size_value(*number), shape)});
        continue;
      }
      arguments.push_back(operand);
      function.inputs.push_back(input("", type_of(operand)));
      renamed.set({operand}, {function.inputs.back()});
    }
    renamed.set(node->results(), node->with_inputs(renamed(node->inputs)));
  }
  function.outputs = {renamed(formula.back()->result())};
  return function;
}

Tensor stacked_over(const Tensor& term, const Tensor& axis) {
  const Expr extent = *extent_of_axis(axis);
  return batch_all({{axis}, {term}}, {positions({extent}, 0)}, extent)[0];
}

Tensor reduced(const Tensor& terms, MapOp op, int axes) {
  const std::vector<int> leading = sequence(0, axes);
  const Axes over(Sizes(leading.begin(), leading.end()));
  if (op == MapOp::Add) return sum(terms, over, false, terms.dtype());
  if (op == MapOp::Multiply) return prod(terms, over, false, terms.dtype());
  const Shape& shape = shape_of(terms);
  return reshape(reduce(op, terms, leading), part(shape, axes));
}

/// A run of like reductions becomes one, over all their axes.
std::optional<Tensors> lower_note(const Node& node, const Renaming& renamed) {
  if (!is_named(node.result(), note_name)) return std::nullopt;
  const std::optional<MapOp> op = operation_of(node.result());
  Tensors axes{node.inputs[1]};
  Tensor term = node.inputs[0];
  for (; op && is_named(term, note_name) && operation_of(term) == op;
       term = Tensor(input_of(term))) {
    axes.push_back(input_of(term, 1));
  }
  Tensor terms = renamed(term);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) terms = stacked_over(terms, *axis);
  return Tensors{op ? reduced(terms, *op, count(axes)) : terms};
}

}  // namespace

Tensor make_axis(const Expr& extent) {
  const TensorType type{DType::Int64, {}};
  const Tensor index = Node::make(Input{"", {}, /*is_axis=*/true}, {}, {type})[0];
  return Node::make(Extern{std::string(axis_name)}, {index, size_value(extent)}, {type})[0];
}

std::optional<Expr> extent_of_axis(const Tensor& tensor) {
  if (!is_named(tensor, axis_name)) return std::nullopt;
  return known_values(input_of(tensor, 1))->front();
}

Tensor bind_axis(const Tensor& term, const Tensor& axis, std::optional<MapOp> op) {
  Extern note{std::string(note_name)};
  TensorType type = type_of(term);
  if (op) note.attributes.emplace("op", static_cast<int64_t>(*op));
  if (!op) type.shape.insert(type.shape.begin(), *extent_of_axis(axis));
  Tensor root = Node::make(std::move(note), {term, axis}, {type})[0];
  const std::optional<Nodes> formula = closed_formula(root);
  if (!formula) return root;

  const NoAutoEvalScope allowed;
  Tensors arguments;
  const Function lowered = simplify(rewrite(guard_reads(extract(*formula, arguments)), lower_note));
  return call(lowered, arguments)[0];
}

}  // namespace plait
