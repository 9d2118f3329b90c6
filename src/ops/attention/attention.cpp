#include "ops/attention/attention.h"

#include <array>

#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"

namespace plait {

using namespace ops;

namespace {

struct RowStatistics {
  Tensor shift;
  Tensor factor;
};

/// No step yields NaN for a row that is masked, so neither does a derivative.
RowStatistics row_statistics(const Tensor& scores, UndefinedRow undefined) {
  const std::vector<int> keys{rank_of(scores) - 1};
  const Tensor largest = reduce(MapOp::Maximum, widen(scores), keys);
  const Tensor zero = scalar_like(largest, 0);
  const Tensor one = scalar_like(largest, 1);
  const Tensor shift = where(equal(largest, scalar_like(largest, -infinity)), zero, largest);
  const Tensor total = reduce(MapOp::Add, exp(widen(scores) - shift), keys);
  if (undefined == UndefinedRow::NaN) return {shift, one / total};
  const Tensor is_dropped =
      undefined == UndefinedRow::Zero ? logical_not(less(zero, total)) : equal(total, zero);
  return {shift, where(is_dropped, zero, one / where(is_dropped, one, total))};
}

Tensor wide_weights(const Tensor& scores, const RowStatistics& rows) {
  const Tensor zero = scalar_like(rows.factor, 0);
  return where(equal(rows.factor, zero), zero, exp(widen(scores) - rows.shift) * rows.factor);
}

Tensor scores_of(const Function& score, const Tensors& operands) {
  const Tensor products = matmul(operands[0], operands[1]);
  return call(score, joined({products}, part(operands, first_extra, count(operands))))[0];
}

}  // namespace

std::string ops::to_string(const AttentionAttributes& attention) {
  constexpr std::array names{"NaN rows stay", "masked rows give 0", "NaN rows give 0"};
  return text("{}{}", names.at(static_cast<size_t>(attention.undefined)),
              attention.has_sink ? ", with a sink" : "");
}

Tensor ops::attention_weights(const Tensor& scores, UndefinedRow undefined) {
  if (undefined == UndefinedRow::NaN) return softmax(scores, -1);
  return cast(wide_weights(scores, row_statistics(scores, undefined)), scores.dtype());
}

Tensor ops::attention(const AttentionOperands& operands, const ScoreFunction& score,
                      UndefinedRow undefined, bool has_sink) {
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
    return {matmul(attention_weights(scores_of(part_of_score, all), undefined), all[2])};
  };
  const Tensors matrices{broadcast_to(operands.query, joined(batch, {queries, depth})),
                         broadcast_to(operands.key, joined(batch, {depth, keys})),
                         broadcast_to(operands.value, joined(batch, {keys, result.back()}))};
  return composite(std::string(attention_name), AttentionAttributes{undefined, has_sink},
                   joined(matrices, extras), definition, {part_of_score})[0];
}

Tensors ops::attention_with_statistics(const Composite& attention, const Tensors& operands) {
  const auto definition = [&](const Tensors& all) -> Tensors {
    const Tensor scores = scores_of(attention.parts[0], all);
    const RowStatistics rows =
        row_statistics(scores, attention.attributes.as<AttentionAttributes>().undefined);
    const Tensor weights = cast(wide_weights(scores, rows), scores.dtype());
    return {matmul(weights, all[2]), rows.shift, rows.factor};
  };
  return composite(std::string(attention_name), attention.attributes, operands, definition,
                   attention.parts);
}

Tensors ops::attention_backward(const Tensors& operands, const AttentionRows& rows,
                                const Function& score, const Function& pulled_score) {
  const auto definition = [&](const Tensors& all) -> Tensors {
    const DType dtype = all[0].dtype();
    const AttentionRows given{widen(all[3]), all[4], all[5], all[6]};
    const Tensors arguments =
        joined({matmul(all[0], all[1])}, part(all, first_backward_extra, count(all)));
    const Tensor weights = wide_weights(call(score, arguments)[0], {given.shift, given.factor});
    const Tensor of_weights = matmul(given.cotangent, matrix_transpose(widen(all[2])));
    const Tensor of_scores = cast(weights * (of_weights - given.baseline), dtype);
    const Tensor of_products = widen(call(pulled_score, joined(arguments, {of_scores}))[0]);
    return {cast(matmul(of_products, matrix_transpose(widen(all[1]))), dtype),
            cast(matmul(matrix_transpose(of_products), widen(all[0])), dtype),
            cast(matmul(matrix_transpose(weights), given.cotangent), dtype)};
  };
  Tensors all = operands;
  all.insert(all.begin() + first_extra, {rows.cotangent, rows.shift, rows.factor, rows.baseline});
  return composite(std::string(attention_backward_name), {}, all, definition,
                   {score, pulled_score});
}

}  // namespace plait
