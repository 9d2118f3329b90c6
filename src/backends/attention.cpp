#include "backends/attention.h"

#include <limits>

#include "graph/reading.h"
#include "graph/rows.h"
#include "ops/core/core.h"

namespace plait {
namespace {

/// Finds the comparisons of positions: the score at `indices` is -inf where any margin is negative.
struct MaskAnalysis {
  static constexpr int visit_limit = 64;

  void visit_score(const Reading& read) {
    if (++visits > visit_limit) return;
    if (is_map(read.tensor, MapOp::Add)) {
      visit_score(read.operand(0));
      visit_score(read.operand(1));
    }
    if (!is_map(read.tensor, MapOp::Select)) return;
    for (const bool shows : {true, false}) {
      if (!is_hidden_score(read.operand(shows ? 2 : 1).tensor)) continue;
      visit_condition(read.operand(0), shows);
      visit_score(read.operand(shows ? 1 : 2));
    }
  }

  void visit_condition(const Reading& read, bool shows) {
    if (++visits > visit_limit) return;
    if (is_map(read.tensor, MapOp::Not)) visit_condition(read.operand(0), !shows);
    if (is_map(read.tensor, shows ? MapOp::And : MapOp::Or)) {
      visit_condition(read.operand(0), shows);
      visit_condition(read.operand(1), shows);
    }
    const bool is_strict = is_map(read.tensor, MapOp::Less);
    if (!is_strict && !is_map(read.tensor, MapOp::LessEqual)) return;
    const std::optional<Expr> left = position(read.operand(0));
    const std::optional<Expr> right = position(read.operand(1));
    if (!left || !right) return;
    const Expr margin = *right - *left - (is_strict ? 1 : 0);
    margins.push_back(shows ? margin : -margin - 1);
  }

  static std::optional<Expr> position(const Reading& read) {
    const auto* iota = as<Iota>(read.tensor);
    if (iota == nullptr) return std::nullopt;
    return substitute_indices(iota->value, read.indices);
  }

  std::vector<Expr> margins;
  int visits = 0;
};

}  // namespace

bool is_hidden_score(const Tensor& score) {
  const std::optional<Scalar> value = repeated_constant(score);
  return value && value->real() == -std::numeric_limits<double>::infinity();
}

kernel::Value visible_keys(kernel::IndexSpace& space, const Tensor& scores, const Indices& indices,
                           kernel::Value end_query, int multiple) {
  const Expr& query = indices.rbegin()[1];
  const Expr& key = indices.back();
  kernel::Value keys = space.value(extents_of({key})[0]);
  if (key.constant()) return keys;
  MaskAnalysis analysis;
  analysis.visit_score({scores, indices});
  for (const Expr& margin : analysis.margins) {
    const std::optional<Expr> growth = query.constant() ? 0 : stride_of(margin, query.atom()->id);
    if (stride_of(margin, key.atom()->id) != -1 || !growth || !is_nonnegative(*growth)) continue;
    // A row that sees no key mixes all the values, if only with weights of 0.
    space.bind(query, space.builder().integer(0));
    const kernel::Value all_see_a_key = space.value(margin + key) >= 0;
    space.bind(query, end_query - 1);
    const kernel::Value end = (space.value(margin + key) + multiple) & -multiple;
    keys = select(all_see_a_key, at_most(keys, end), keys);
  }
  return keys;
}

std::optional<Tensor> additive_mask(const Tensor& scores, const Tensor& products) {
  if (!is_map(scores, MapOp::Add) && !is_map(scores, MapOp::Select)) return std::nullopt;
  Tensors operands = Node::of(scores).inputs;
  const auto is_score = [&](const Tensor& operand) {
    return contains(topological_order({operand}), &Node::of(products));
  };
  const auto score = std::ranges::find_if(operands, is_score);
  if (std::ranges::count_if(operands, is_score) != 1 || score->dtype() != scores.dtype())
    return std::nullopt;
  *score = additive_mask(*score, products).value_or(ops::zeros_of(type_of(scores)));
  return Node::of(scores).with_inputs(operands)[0];
}

using kernel::Value;

Value OnlineSoftmax::shift_for(Value largest) {
  return select(kernel::equal(largest, -ops::infinity), like(largest, 0), largest);
}

Value OnlineSoftmax::usable(Value weight) const {
  if (undefined_ != ops::UndefinedRow::Zero) return weight;
  return select(kernel::equal(weight, weight), weight, like(weight, 0));
}

Value OnlineSoftmax::normalizer(Value total, Value keys) const {
  Value is_dropped = kernel::equal(keys, 0);
  if (undefined_ == ops::UndefinedRow::ZeroIfMasked) is_dropped = kernel::equal(total, 0);
  if (undefined_ == ops::UndefinedRow::Zero) is_dropped = !(total > 0);
  const Value reciprocal = like(total, 1) / total;
  return select(is_dropped, like(total, 0), reciprocal);
}

void OnlineSoftmax::for_each_round(kernel::Builder& builder, const std::function<Value()>& round) {
  const Value end = builder.integer(2);
  builder.loop_while_below(builder.integer(0), end,
                           [&](Value number) { return select(round(), number + 1, end); });
}

/// No normalizer is 1, since a total is 0 or at least `exp_scale`.
Value OnlineSoftmax::last_factor(Value normalizer, Value gain) {
  return select(kernel::equal(gain, 1), normalizer, like(gain, 1));
}

Value OnlineSoftmax::probed(Value probe, Value mixed) {
  return multiply_add(mixed, like(mixed, 0), probe);
}

Value OnlineSoftmax::has_overflowed(Value probe, Value normalizer) {
  return is_nan(probe) & (normalizer < 1);
}

}  // namespace plait
