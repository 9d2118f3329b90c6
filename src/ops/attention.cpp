#include "ops/attention.h"

#include <limits>

#include "base/text.h"
#include "graph/traversal.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/linear_algebra.h"
#include "ops/normalization.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace plait::ops {
Tensor attention_weights(const Tensor& scores, UndefinedRow undefined) {
  Tensor weights = softmax(scores, -1);
  if (undefined == UndefinedRow::NaN) return weights;
  const Tensor masked = scalar_like(scores, -std::numeric_limits<double>::infinity());
  const Tensor is_dropped =
      undefined == UndefinedRow::Zero ? is_nan(weights) : equal(max(scores, {-1}), masked);
  return where(is_dropped, scalar_like(scores, 0), weights);
}

Tensor attention(const AttentionOperands& operands, const ScoreFunction& score,
                 UndefinedRow undefined) {
  // The plain products check the operands and give the shapes.
  const Tensor products = matmul(operands.query, operands.key);
  const Shape result = shape_of(matmul(products, operands.value));
  const Shape batch = part(result, 0, count(result) - 2);
  const Expr& queries = result.rbegin()[1];
  const Expr& depth = shape_of(operands.query).back();
  const Expr& keys = shape_of(products).back();
  const TensorType score_type{products.dtype(), joined(batch, {queries, keys})};

  const Tensors extras = map_each(
      operands.extras, [&](const Tensor& extra) { return broadcast_to(extra, score_type.shape); });
  const Function part_of_score = trace(
      joined({score_type}, map_each(extras, type_of)),
      [&](const Tensors& all) -> Tensors { return {score(all[0], part(all, 1, count(all)))}; });
  const auto definition = [&](const Tensors& all) -> Tensors {
    const Tensors arguments = joined({matmul(all[0], all[1])}, part(all, 3, count(all)));
    return {matmul(attention_weights(call(part_of_score, arguments)[0], undefined), all[2])};
  };
  const Tensors matrices{broadcast_to(operands.query, joined(batch, {queries, depth})),
                         broadcast_to(operands.key, joined(batch, {depth, keys})),
                         broadcast_to(operands.value, joined(batch, {keys, result.back()}))};
  return composite(std::string(attention_name), {static_cast<int64_t>(undefined)},
                   joined(matrices, extras), definition, {part_of_score})[0];
}

Tensor rotary_embedding(const Tensor& x, const Tensor& cosine, const Tensor& sine,
                        bool interleaved) {
  const int64_t pair_axis = interleaved ? -1 : -2;
  const Shape outer = part(shape_of(x), 0, rank_of(x) - 1);
  const Expr half = floor_divide(shape_of(x).back(), 2);
  const Tensor pairs = reshape(x, joined(outer, interleaved ? Shape{half, 2} : Shape{2, half}));
  const auto per_pair = [&](const Tensor& factor) {
    return unsqueeze(broadcast_to(factor, joined(outer, {half})), {pair_axis});
  };
  const Tensor is_first =
      equal(positions(shape_of(pairs), rank_of(pairs) + (interleaved ? -1 : -2)), size_value(0));
  const Tensor turned = flip(pairs, pair_axis) * per_pair(sine);
  return reshape(pairs * per_pair(cosine) + where(is_first, -turned, turned), shape_of(x));
}

}  // namespace plait::ops
