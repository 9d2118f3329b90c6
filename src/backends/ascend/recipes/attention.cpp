#include "ops/attention/attention.h"

#include <cmath>

#include "backends/ascend/recipes/recipes.h"
#include "graph/traversal.h"

// Flash attention takes only what has no mask, since its conventions for masks are unconfirmed.

namespace plait::ascend {
namespace {

/// Each row's maximum and sum are stored this many times.
constexpr int64_t statistic_lanes = 8;
constexpr double keeps_all = 1;
constexpr int64_t sees_all = std::numeric_limits<int32_t>::max();
constexpr const char* heads_first = "BNSD";
constexpr int64_t plain_mode = 0;
constexpr int64_t usual_bias_order = 1;

/// The factor, if that is all that the scores are of the products.
std::optional<double> constant_scale(const Node& node, int first_extra) {
  const Function& score = node.as<Composite>()->parts[0];
  const Tensor& products = score.inputs[0];
  const Tensors extras = part(node.inputs, first_extra, count(node.inputs));
  if (!std::ranges::all_of(extras,
                           [](const Tensor& x) { return repeated_constant(x).has_value(); })) {
    return std::nullopt;
  }
  const Tensor scores = call(score, joined({products}, extras))[0];
  if (same(scores, products)) return 1;
  const bool divides = is_map(scores, MapOp::Divide);
  if (!divides && !is_map(scores, MapOp::Multiply)) return std::nullopt;
  for (int side = 0; side < (divides ? 1 : 2); ++side) {
    const std::optional<Scalar> factor = repeated_constant(input_of(scores, 1 - side));
    if (!factor || !same(input_of(scores, side), products)) continue;
    const double scale = divides ? 1 / factor->real() : factor->real();
    if (std::isnormal(scale)) return scale;
  }
  return std::nullopt;
}

/// [batch..., rows, columns] as [batch, heads, rows, columns].
View by_heads(Writer& writer, View x) {
  while (x.rank() < 4) x = x.with_axis(0);
  const int heads = x.rank() - 3;
  return reshaped(writer, x,
                  joined({element_count(part(x.sizes, 0, heads))}, part(x.sizes, heads, x.rank())));
}

/// The query, the key and the value, if their rows are equally long.
std::optional<Views> read_matrices(Writer& writer, const Node& node) {
  if (shape_of(node.inputs[0]).back() != shape_of(node.inputs[2]).back()) return std::nullopt;
  Views all = read_all(writer, part(node.inputs, 0, 3));
  std::vector<int> order = sequence(0, all[1].rank());
  std::swap(order.rbegin()[0], order.rbegin()[1]);
  all[1] = all[1].permuted(order);
  return map_each(all, [&](const View& x) { return by_heads(writer, x); });
}

View inverse(Writer& writer, const View& x) {
  return apply(writer, aclnn::div, like(writer, x, 1), x);
}

/// The result of the forward pass, if the baseline is just its product with the cotangent.
std::optional<Tensor> forward_result(const Tensor& baseline, const Tensor& cotangent) {
  const auto* sum = as<Reduce>(baseline);
  if (sum == nullptr || sum->op != MapOp::Add || sum->axes != std::vector{rank_of(baseline) - 1}) {
    return std::nullopt;
  }
  const Tensor& terms = input_of(baseline);
  if (!is_map(terms, MapOp::Multiply) || !same(input_of(terms), cotangent)) return std::nullopt;
  return input_of(terms, 1);
}

}  // namespace

Results recipes::attention(Writer& writer, const Node& node, decltype(aclnn::attention) operation) {
  const std::optional<double> scale = constant_scale(node, ops::first_extra);
  const bool hides_nan =
      attributes_of<ops::AttentionAttributes>(node).undefined == ops::UndefinedRow::Zero;
  const std::optional<Views> all = scale && !hides_nan ? read_matrices(writer, node) : std::nullopt;
  if (!all) return std::nullopt;
  const View& query = all->at(0);
  const Shape rows = part(query.sizes, 0, 3);
  const View largest = writer.temporary(DType::Float32, joined(rows, {statistic_lanes}));
  const View totals = writer.temporary(DType::Float32, largest.sizes);
  const View result = target(writer, node);
  const Absent none;
  writer.call(operation, query, all->at(1), all->at(2), none, none, none, none, none, none, none,
              *scale, keeps_all, sees_all, sees_all, late(rows[1]), heads_first, plain_mode,
              plain_mode, usual_bias_order, largest, totals, writer.temporary(query.dtype, {1}),
              result.relabelled(query.sizes));
  if (node.types.size() == 1) return Views{result};
  const auto first_lane = [&](const View& lanes) {
    return reshaped(writer, lanes.narrowed(3, 0, 1), node.types[1].shape);
  };
  return Views{result, first_lane(largest), inverse(writer, first_lane(totals))};
}

Results recipes::attention_gradients(Writer& writer, const Node& node,
                                     decltype(aclnn::attention_backward) operation) {
  const std::optional<double> scale = constant_scale(node, ops::first_backward_extra);
  const std::optional<Tensor> result = forward_result(node.inputs[6], node.inputs[3]);
  const std::optional<Views> all = scale && result ? read_matrices(writer, node) : std::nullopt;
  if (!all) return std::nullopt;
  const auto heads = [&](const Tensor& x) { return by_heads(writer, read(writer, x)); };
  const auto lanes = [](const View& x) {
    return x.repeated(joined(part(x.sizes, 0, 3), {statistic_lanes}));
  };
  const View cotangent = heads(node.inputs[3]);
  const View largest = lanes(heads(node.inputs[4]));
  const View totals = lanes(inverse(writer, heads(node.inputs[5])));
  Views found = targets(writer, node);
  const auto room = [&](int n) { return found[n].relabelled(all->at(n).sizes); };
  const Absent none;
  writer.call(operation, all->at(0), all->at(1), all->at(2), cotangent, none, none, none, none,
              largest, totals, none, heads(*result), none, none, none, *scale, keeps_all, sees_all,
              sees_all, late(cotangent.sizes[1]), heads_first, plain_mode, plain_mode,
              usual_bias_order, room(0), room(1), room(2), writer.temporary(cotangent.dtype, {1}));
  return found;
}

/// CANN turns the two halves of a query and of a key in place. Here each row is a position with
/// one head, and the key is a spare.
Results recipes::rotated(Writer& writer, const Node& node, decltype(aclnn::rotary) operation) {
  if (attributes_of<ops::RotaryAttributes>(node).is_interleaved) return std::nullopt;
  const Views all = read_all(writer, node.inputs);
  const int last = all[0].rank() - 1;
  const Shape shape{1, element_count(part(all[0].sizes, 0, last)), 1, all[0].sizes[last]};
  const auto for_both_halves = [&](const View& factor) {
    return reshaped(writer, factor.with_axis(last, 2), shape);
  };
  const View result = fresh_copy(writer, all[0]);
  const View query = result.relabelled(shape);
  constexpr int64_t positions_first = 1;
  writer.call(operation, query, fresh_copy(writer, query), for_both_halves(all[1]),
              for_both_halves(all[2]), positions_first);
  return Views{result};
}

}  // namespace plait::ascend
