#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/known_values.h"
#include "ops/core/core.h"

// The cotangent of a lookup is a scatter into zeros. Scattering into the running total instead can
// be done in place, so a loop that reads one row of a sequence in each round takes time in
// proportion to the length, and not to its square.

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

/// Updates that share a place must be summed among themselves first, or a large total would round
/// each of them away.
bool adds_distinct_parts(const Tensor& term) {
  const auto* scatter = term.is_traced() ? as<Scatter>(term) : nullptr;
  if (scatter == nullptr || scatter->op != MapOp::Add) return false;
  const Tensors& operands = Node::of(term).inputs;
  return has_distinct_places(*scatter, shape_of(term), shape_of(operands[1]), part(operands, 2));
}

bool is_zeros(const Tensor& tensor) {
  const std::optional<Scalar> element = repeated_constant(tensor);
  return element ? element->real() == 0 : false;
}

}  // namespace

bool has_distinct_places(const Scatter& scatter, const Shape& base, const Shape& updates,
                         const Tensors& positions) {
  const Indices at = identity_indices(updates);
  std::vector<int> free = sequence(0, count(updates));
  std::erase_if(free, [&](int n) { return at[n].constant() || contains(scatter.indices, at[n]); });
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

bool is_sum_of_parts(Tensor term) {
  if (!adds_distinct_parts(term) || Node::of(term).inputs.size() == 2) return false;
  while (adds_distinct_parts(term)) term = Tensor(input_of(term));
  return is_zeros(term);
}

Tensor add_in_parts(const Tensor& total, Tensor term) {
  Tensors parts;
  for (; adds_distinct_parts(term); term = Tensor(input_of(term))) parts.push_back(term);
  Tensor sum = is_zeros(term) ? total : total + term;
  for (auto next = parts.rbegin(); next != parts.rend(); ++next) {
    sum = Node::of(*next).with_inputs(joined({sum}, part(Node::of(*next).inputs, 1)))[0];
  }
  return sum;
}

}  // namespace plait
