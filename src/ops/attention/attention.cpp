#include "ops/attention/attention.h"

#include <array>
#include <cmath>

#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/traversal.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"
#include "plait/layers.h"

namespace plait {

using namespace ops;

namespace {

Tensor hidden_score(const Tensor& like) { return scalar_like(like, -infinity); }

Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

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
  const Tensor shift = where(equal(largest, hidden_score(largest)), zero, largest);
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

Tensor scale_for(const Tensor& query, std::optional<double> scale) {
  if (scale) return scalar_like(query, *scale);
  const Expr depth = maximum(shape_of(query).back(), 1);
  if (depth.constant()) return scalar_like(query, 1 / std::sqrt(depth.offset()));
  return scalar_like(query, 1) / sqrt(cast(size_value(depth), query.dtype()));
}

/// The operands of scaled_dot_product_attention, checked, with batch axes that broadcast.
class DotProductOperands {
 public:
  DotProductOperands(const Tensor& query, const Tensor& key, const Tensor& value)
      : query_(query), key_(key), value_(value) {
    if (!is_float(query.dtype()) || key.dtype() != query.dtype() ||
        value.dtype() != query.dtype()) {
      refuse("the operands must have one floating-point type");
    }
    if (std::min({rank_of(query), rank_of(key), rank_of(value)}) < 2) {
      refuse("each operand needs at least two axes");
    }
    if (!assume_equal(shape_of(query).back(), shape_of(key).back())) {
      refuse("queries and keys differ in depth");
    }
    if (!assume_equal(shape_of(key).rbegin()[1], shape_of(value).rbegin()[1])) {
      refuse("there must be one value for each key");
    }
    find_groups();
    std::optional<Shape> batch = broadcast_shapes(batch_of(query), batch_of(key));
    if (batch) batch = broadcast_shapes(*batch, batch_of(value));
    if (!batch) refuse("the batch axes do not broadcast");
    batch_ = *batch;
  }

  /// The extras are the scale and any mask.
  AttentionOperands matrices(const std::optional<Tensor>& mask, std::optional<double> scale) const {
    const Tensor query = widen(grouped(query_));
    Tensors extras{scale_for(query, scale)};
    if (mask) extras.push_back(fitted_mask(*mask));
    return {query, widen(transposed(shared(key_))), widen(shared(value_)), extras};
  }

  Tensor fitted_mask(const Tensor& mask) const {
    if (mask.dtype() != DType::Bool && !is_float(mask.dtype())) {
      refuse(text("the mask {} is neither bool nor floating-point", type_of(mask)));
    }
    const Shape scores = joined(batch_, {shape_of(query_).rbegin()[1], shape_of(key_).rbegin()[1]});
    if (!broadcast_indices(shape_of(mask), scores)) {
      refuse(text("the mask {} does not broadcast to [{}]", type_of(mask), join(scores)));
    }
    const DType dtype = mask.dtype() == DType::Bool ? DType::Bool : arithmetic_type(query_.dtype());
    return grouped(broadcast_to(cast(mask, dtype), scores));
  }

  Tensor result_from(const Tensor& mixed) const {
    const Shape shape = joined(batch_, {shape_of(query_).rbegin()[1], shape_of(value_).back()});
    return reshape(cast(mixed, query_.dtype()), shape);
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    fail<ArgumentError>("scaled_dot_product_attention: {}: query {}, key {}, value {}", why,
                        type_of(query_), type_of(key_), type_of(value_));
  }

  static Expr heads_of(const Tensor& x) { return rank_of(x) > 2 ? shape_of(x).rbegin()[2] : 1; }

  void find_groups() {
    const Expr heads = heads_of(query_);
    const Expr shared_heads = heads_of(key_) == 1 ? heads_of(value_) : heads_of(key_);
    if (shared_heads == 1 || heads == 1 || assume_equal(heads, shared_heads)) return;
    const int64_t groups = specialize(shared_heads);
    if (groups <= 1 || specialize(heads) == 1) return;
    if (specialize(heads) % groups != 0) {
      refuse("the query heads do not divide among the key heads");
    }
    groups_ = groups;
  }

  /// With a head for each query head.
  Shape batch_of(const Tensor& x) const {
    Shape batch = part(shape_of(x), 0, rank_of(x) - 2);
    if (groups_ > 0 && assume_equal(heads_of(x), groups_)) batch.back() = heads_of(query_);
    return batch;
  }

  /// The heads of a group get an axis of their own, along which keys and values just broadcast.
  Tensor grouped(const Tensor& x) const {
    if (groups_ == 0) return x;
    Shape shape = shape_of(x);
    shape.rbegin()[2] = specialize(heads_of(x)) / groups_;
    shape.insert(shape.end() - 3, groups_);
    return reshape(x, shape);
  }

  Tensor shared(const Tensor& x) const {
    if (groups_ == 0) return x;
    return heads_of(x) == heads_of(query_) ? grouped(x) : expand_dims(x, {-3});
  }

  Tensor query_;
  Tensor key_;
  Tensor value_;
  /// 0 if the heads broadcast as they are.
  int64_t groups_ = 0;
  Shape batch_;
};

Tensor dot_product_score(const Tensor& products, const Tensors& extras, bool is_causal) {
  const Tensor hidden = hidden_score(products);
  Tensor scores = products * extras[0];
  if (extras.size() > 1) {
    const Tensor& mask = extras[1];
    scores = mask.dtype() == DType::Bool ? where(mask, scores, hidden) : scores + mask;
  }
  if (!is_causal) return scores;
  const Shape& shape = shape_of(scores);
  const Tensor is_visible =
      less_equal(positions(shape, count(shape) - 1), positions(shape, count(shape) - 2));
  return where(is_visible, scores, hidden);
}

/// The factors have an element for each pair.
Tensor rotate_pairs(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool interleaved) {
  const int pair_axis = rank_of(x) - (interleaved ? 0 : 1);
  Shape shape = shape_of(cosine);
  shape.insert(shape.begin() + pair_axis, 2);
  const Tensor pairs = reshape(x, shape);
  const Tensor is_first = equal(positions(shape, pair_axis), size_value(0));
  const Tensor turned = flip(pairs, pair_axis) * expand_dims(sine, {pair_axis});
  return reshape(pairs * expand_dims(cosine, {pair_axis}) + where(is_first, -turned, turned),
                 shape_of(x));
}

}  // namespace

std::string ops::to_string(const AttentionAttributes& attention) {
  constexpr std::array names{"", "masked rows give 0", "NaN rows give 0"};
  return names.at(static_cast<size_t>(attention.undefined));
}

Tensor ops::attention_weights(const Tensor& scores, UndefinedRow undefined) {
  if (undefined == UndefinedRow::NaN) return softmax(scores, -1);
  return cast(wide_weights(scores, row_statistics(scores, undefined)), scores.dtype());
}

Tensor ops::attention(const AttentionOperands& operands, const ScoreFunction& score,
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
    return {matmul(attention_weights(scores_of(part_of_score, all), undefined), all[2])};
  };
  const Tensors matrices{broadcast_to(operands.query, joined(batch, {queries, depth})),
                         broadcast_to(operands.key, joined(batch, {depth, keys})),
                         broadcast_to(operands.value, joined(batch, {keys, result.back()}))};
  return composite(std::string(attention_name), AttentionAttributes{undefined},
                   joined(matrices, extras), definition, {part_of_score})[0];
}

Tensor ops::dot_product_attention(const Tensors& operands, bool is_causal,
                                  std::optional<double> scale) {
  const DotProductOperands given(operands.at(0), operands.at(1), operands.at(2));
  const auto mask = operands.size() > 3 ? std::optional(operands[3]) : std::nullopt;
  const auto score = [&](const Tensor& products, const Tensors& extras) {
    return dot_product_score(products, extras, is_causal);
  };
  return attention(given.matrices(mask, scale), score, UndefinedRow::ZeroIfMasked);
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
    const Tensor of_weights = matmul(given.cotangent, transposed(widen(all[2])));
    const Tensor of_scores = cast(weights * (of_weights - given.baseline), dtype);
    const Tensor of_products = widen(call(pulled_score, joined(arguments, {of_scores}))[0]);
    return {cast(matmul(of_products, transposed(widen(all[1]))), dtype),
            cast(matmul(transposed(of_products), widen(all[0])), dtype),
            cast(matmul(transposed(weights), given.cotangent), dtype)};
  };
  Tensors all = operands;
  all.insert(all.begin() + first_extra, {rows.cotangent, rows.shift, rows.factor, rows.baseline});
  return composite(std::string(attention_backward_name), {}, all, definition,
                   {score, pulled_score});
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const std::optional<Tensor>& mask, bool is_causal,
                                    std::optional<double> scale, double dropout_probability,
                                    const std::optional<Tensor>& random_key) {
  const DotProductOperands given(query, key, value);
  if (dropout_probability == 0) {
    const Tensors operands = mask ? Tensors{query, key, value, *mask} : Tensors{query, key, value};
    return given.result_from(dot_product_attention(operands, is_causal, scale));
  }
  const AttentionOperands operands = given.matrices(mask, scale);
  const Tensor scores =
      dot_product_score(matmul(operands.query, operands.key), operands.extras, is_causal);
  const Tensor weights = attention_weights(scores, UndefinedRow::ZeroIfMasked);
  return given.result_from(
      matmul(dropout(weights, dropout_probability, true, random_key), operands.value));
}

Tensor rotary_embedding(const Tensor& x, const Tensor& cosine, const Tensor& sine,
                        bool interleaved) {
  if (!is_float(x.dtype()) || !is_float(cosine.dtype()) || !is_float(sine.dtype()) ||
      rank_of(x) == 0 || !assume_equal(modulo(shape_of(x).back(), 2), 0)) {
    fail<ArgumentError>(
        "rotary_embedding: expected floats and an even number of features: {}, cosine {}, sine {}",
        type_of(x), type_of(cosine), type_of(sine));
  }
  const Shape halves =
      joined(part(shape_of(x), 0, rank_of(x) - 1), {floor_divide(shape_of(x).back(), 2)});
  const auto per_pair = [&](const Tensor& factor) {
    if (rank_of(factor) > count(halves) || !broadcast_shapes(shape_of(factor), halves)) {
      fail<ArgumentError>("rotary_embedding: {} does not broadcast to the pairs of {}",
                          type_of(factor), type_of(x));
    }
    return broadcast_to(cast(factor, arithmetic_type(x.dtype())), halves);
  };
  const auto definition = [&](const Tensors& all) {
    return Tensors{rotate_pairs(all[0], all[1], all[2], interleaved)};
  };
  return cast(composite("rotary_embedding", RotaryAttributes{interleaved},
                        {widen(x), per_pair(cosine), per_pair(sine)}, definition)[0],
              x.dtype());
}

}  // namespace plait
