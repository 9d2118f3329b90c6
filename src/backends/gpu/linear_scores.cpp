#include "backends/gpu/linear_scores.h"

#include <cmath>

#include "backends/attention.h"
#include "graph/traversal.h"
#include "ops/core/core.h"

namespace plait::gpu {
namespace {

bool is_causal_condition(const Tensor& condition) {
  const Indices at = identity_indices(shape_of(condition));
  const auto is_position = [&](int operand, const Expr& index) {
    const auto* iota = as<Iota>(input_of(condition, operand));
    return iota != nullptr && iota->value == index;
  };
  return is_map(condition, MapOp::LessEqual) && is_position(0, at.back()) &&
         is_position(1, at.rbegin()[1]);
}

bool is_usable_scale(double scale) { return scale > 0 && std::isnormal(static_cast<float>(scale)); }

bool scale_by(LinearScore& score, const Tensor& operand, bool divides) {
  const std::optional<Scalar> factor = repeated_constant(operand);
  if (!factor || score.bias) return false;
  score.scale = divides ? score.scale / factor->real() : score.scale * factor->real();
  return is_usable_scale(score.scale);
}

/// The sum of two lowest numbers overflows, which one bias cannot show.
bool add_bias(LinearScore& score, const Tensor& operand) {
  if (score.bias) return false;
  const Tensor term = ops::cast(operand, DType::Float32);
  const Tensor lowest = ops::scalar_like(term, Scalar::lowest(operand.dtype()).real());
  score.bias = where(equal(term, lowest), ops::scalar_like(term, absorbing_bias), term);
  return true;
}

bool show_only(LinearScore& score, const Tensor& shows) {
  if (is_causal_condition(shows)) return score.is_causal = true;
  score.shown_keys = score.shown_keys ? logical_and(*score.shown_keys, shows) : shows;
  return !may_vary_along(shows, rank_of(shows) - 2);
}

/// Takes one more step of a score function, whose operand number `position` is the score so far.
bool extend(LinearScore& score, const Node& step, int position) {
  const Tensors& operands = step.inputs;
  switch (step.as<Map>()->op) {
    case MapOp::Cast: return is_float(step.types[0].dtype);
    case MapOp::Multiply: return scale_by(score, operands[1 - position], /*divides=*/false);
    case MapOp::Divide: return position == 0 && scale_by(score, operands[1], /*divides=*/true);
    case MapOp::Add: return add_bias(score, operands[1 - position]);
    case MapOp::Select:
      return position > 0 && is_hidden_score(operands[3 - position]) &&
             show_only(score, position == 1 ? operands[0] : logical_not(operands[0]));
    default: return false;
  }
}

}  // namespace

std::optional<LinearScore> LinearScore::of(const Composite& attention, const Tensors& extras) {
  Tensor latest = attention.parts[0].inputs[0];
  const Tensor scores = call(attention.parts[0], joined({latest}, extras))[0];
  const TensorSet outside(extras.begin(), extras.end());
  LinearScore score;
  TensorSet chain{latest};
  for (const Node* node : topological_order(
           {scores}, [&](const Tensor& tensor) { return outside.contains(tensor); })) {
    const auto is_in_chain = [&](const Tensor& operand) { return chain.contains(operand); };
    const auto found = std::ranges::find_if(node->inputs, is_in_chain);
    if (found == node->inputs.end()) continue;
    if (node->as<Map>() == nullptr || std::ranges::count_if(node->inputs, is_in_chain) != 1 ||
        !same(*found, latest) ||
        !extend(score, *node, static_cast<int>(found - node->inputs.begin()))) {
      return std::nullopt;
    }
    chain.insert(latest = node->result());
  }
  return same(latest, scores) ? std::optional(score) : std::nullopt;
}

Tensor LinearScore::absorb_scale(const Tensor& operand) {
  const Reindex* view = as_view(operand);
  const Tensor& product = view != nullptr ? input_of(operand) : operand;
  if (!is_map(product, MapOp::Multiply)) return operand;
  const std::optional<Scalar> factor = repeated_constant(input_of(product, 1));
  if (!factor || !is_usable_scale(scale * factor->real())) return operand;
  scale *= factor->real();
  const Tensor& plain = input_of(product);
  return view != nullptr ? reindex(plain, shape_of(operand), view->indices) : plain;
}

Tensor causal_mask(const Shape& scores) {
  return less_equal(ops::positions(scores, count(scores) - 1),
                    ops::positions(scores, count(scores) - 2));
}

bool may_vary_along(const Tensor& tensor, int axis) {
  bool varies = false;
  topological_order({tensor}, [&](const Tensor& part) {
    if (const auto* view = as<Reindex>(part)) {
      varies |= uses_index(joined(view->indices, view->conditions), axis);
    } else if (const auto* iota = as<Iota>(part)) {
      varies |= uses_index(iota->value, axis);
    } else {
      varies |= as<Map>(part) == nullptr;
    }
    return as<Map>(part) == nullptr;
  });
  return varies;
}

}  // namespace plait::gpu
