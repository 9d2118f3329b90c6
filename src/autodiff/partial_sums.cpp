#include <set>

#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/known_values.h"
#include "ops/core/core.h"

// The cotangent of a lookup is a scatter into zeros. Scattering into the running total instead can
// be done in place, so a loop that reads one row of a sequence in each round takes time in
// proportion to the length, and not to its square. For the same reason, the total is handed down
// into the branches and inner loops where the lookups are.

namespace plait {
namespace {

using namespace ops;

/// How the elements of `positions` at `at` differ along the axes that are `free`, as a formula.
std::optional<Expr> variation(const Tensor& positions, const Indices& at,
                              const std::vector<int>& free, int depth = 0) {
  constexpr int deepest = 8;
  if (std::ranges::none_of(free, [&](int axis) { return uses_index(at, axis); })) return 0;
  if (const auto formula = formula_of(positions)) return substitute_indices(*formula, at);
  if (depth == deepest || !positions.is_traced()) return std::nullopt;
  if (const Reindex* view = as_view(positions)) {
    return variation(input_of(positions), substitute_indices(view->indices, at), free, depth + 1);
  }
  if (as<Map>(positions) == nullptr) return std::nullopt;
  Expr total = 0;
  for (const Tensor& operand : Node::of(positions).inputs) {
    const std::optional<Expr> term = variation(operand, at, free, depth + 1);
    if (!term || (*term != 0 && !is_map(positions, MapOp::Add))) return std::nullopt;
    total = total + *term;
  }
  return total;
}

/// The axes of the updates along which only the positions can tell one place from another.
std::vector<int> looked_up_axes(const Scatter& scatter, const Shape& updates) {
  const Indices at = identity_indices(updates);
  std::vector<int> axes = sequence(0, count(updates));
  std::erase_if(axes, [&](int n) { return at[n].constant() || contains(scatter.indices, at[n]); });
  return axes;
}

/// Whether updates that differ only along the axes `free` go to different places.
bool is_distinct_along(const std::vector<int>& free, const Scatter& scatter, const Shape& base,
                       const Shape& updates, const Tensors& positions) {
  const Indices at = identity_indices(updates);
  const auto tells_apart = [&](int axis, int number) {
    const std::optional<Expr> formula = variation(positions[number], at, free);
    const std::optional<Expr> stride = formula ? stride_of(*formula, axis) : std::nullopt;
    const auto is_used_too = [&](int other) {
      return other != axis && uses_index(*formula, other);
    };
    if (!stride || !stride->constant() || *stride == 0 || std::ranges::any_of(free, is_used_too)) {
      return false;
    }
    // A negative position is the same place as one that is a whole axis further on.
    const Expr margin =
        base[scatter.axes[number]] - 1 - (updates[axis] - 1) * std::abs(stride->offset());
    return is_nonnegative(margin) || (!depends_on_data(margin) && assume_at_least(margin, 0));
  };
  return std::ranges::all_of(free, [&](int axis) {
    return std::ranges::any_of(sequence(0, count(positions)), std::bind_front(tells_apart, axis));
  });
}

/// Many updates that share a place must be summed among themselves first, or a large total would
/// round each of them away.
bool can_add_to_total(const Tensor& term) {
  const auto* scatter = term.is_traced() ? as<Scatter>(term) : nullptr;
  if (scatter == nullptr || scatter->op != MapOp::Add) return false;
  const Tensors& operands = Node::of(term).inputs;
  const Shape& updates = shape_of(operands[1]);
  const auto is_distinct = [&](const std::vector<int>& axes) {
    return is_distinct_along(axes, *scatter, shape_of(term), updates, part(operands, 2));
  };
  std::vector<int> axes = looked_up_axes(*scatter, updates);
  if (is_distinct(axes)) return true;
  // Several windows may overlap, but each has at most one update for a place.
  const auto window = std::ranges::find_if(axes, [&](int axis) { return is_distinct({axis}); });
  if (window != axes.end()) axes.erase(window);
  constexpr int64_t most_sharing = 128;
  return is_nonnegative(most_sharing - element_count(pick(updates, axes)));
}

bool is_zeros(const Tensor& tensor) {
  const std::optional<Scalar> element = repeated_constant(tensor);
  return element ? element->real() == 0 : false;
}

}  // namespace

bool has_distinct_places(const Scatter& scatter, const Shape& base, const Shape& updates,
                         const Tensors& positions) {
  return is_distinct_along(looked_up_axes(scatter, updates), scatter, base, updates, positions);
}

std::vector<bool> looked_up_inputs(const Function& function) {
  TensorSet tables;
  for (const Node* node : topological_order(function.outputs)) {
    for (const int position : looked_up_operands(*node)) tables.insert(node->inputs[position]);
  }
  return map_each(function.inputs, [&](const Tensor& input) { return tables.contains(input); });
}

std::vector<int> looked_up_operands(const Node& node) {
  if (node.as<Gather>() != nullptr) return {0};
  const int first = node.as<While>() != nullptr ? node.as<While>()->carried : 0;
  std::set<int> positions;
  for (const Function* body : nested_functions(node)) {
    const std::vector<bool> is_looked_up = looked_up_inputs(*body);
    const int skipped = count(node.inputs) - count(is_looked_up);
    for (int n = first; n < count(is_looked_up); ++n) {
      if (is_looked_up[n]) positions.insert(skipped + n);
    }
  }
  return {positions.begin(), positions.end()};
}

bool is_sum_of_parts(Tensor term) {
  if (!can_add_to_total(term) || Node::of(term).inputs.size() == 2) return false;
  while (can_add_to_total(term)) term = Tensor(input_of(term));
  return is_zeros(term);
}

Tensor add_in_parts(const Tensor& total, Tensor term) {
  Tensors parts;
  for (; can_add_to_total(term); term = Tensor(input_of(term))) parts.push_back(term);
  Tensor sum = is_zeros(term) ? total : total + term;
  for (auto next = parts.rbegin(); next != parts.rend(); ++next) {
    sum = Node::of(*next).with_inputs(joined({sum}, part(Node::of(*next).inputs, 1)))[0];
  }
  return sum;
}

}  // namespace plait
