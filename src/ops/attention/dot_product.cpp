#include "ops/attention/dot_product.h"

#include <cmath>

#include "plait/layers.h"
#include "plait/linear_algebra.h"

namespace plait {
namespace ops {
namespace {

Expr heads_of(const Tensor& x) { return rank_of(x) > 2 ? shape_of(x).rbegin()[2] : 1; }

/// A window this long hides nothing, and adding it to a position does not overflow.
std::optional<int64_t> shortened(std::optional<int64_t> window) {
  return window ? std::optional(std::min(*window, int64_t{1} << 40)) : std::nullopt;
}

/// Numbers of keys are compared as int32, of which a vector holds as many as of scores.
Tensor as_key_number(const Tensor& x) {
  return cast(clip(x, 0, std::numeric_limits<int32_t>::max()), DType::Int32);
}

}  // namespace

Tensor score_scale(const Tensor& query, std::optional<double> scale) {
  if (scale) return scalar_like(query, *scale);
  const Expr depth = maximum(shape_of(query).back(), 1);
  if (depth.constant()) return scalar_like(query, 1 / std::sqrt(depth.offset()));
  return scalar_like(query, 1) / sqrt(cast(size_value(depth), query.dtype()));
}

Tensor repeat_heads(const Tensor& x, const Expr& heads) {
  Shape shape = shape_of(x);
  const int64_t own = specialize(shape[1]);
  if (own == 0 || specialize(heads) % own != 0) {
    fail<ArgumentError>("{} query heads do not divide among {} key heads", heads, own);
  }
  shape[1] = heads;
  Indices indices = identity_indices(shape);
  indices[1] = floor_divide(indices[1], specialize(heads) / own);
  return reindex(x, shape, indices);
}

DotProductAttention::DotProductAttention(const Tensor& query, const Tensor& key,
                                         const Tensor& value, const AttentionOptions& options,
                                         AttentionConventions conventions)
    : query_(query),
      key_(key),
      value_(value),
      options_(options),
      conventions_(std::move(conventions)) {
  check_operands();
  queries_ = shape_of(query).rbegin()[1];
  keys_ = shape_of(key).rbegin()[1];
  find_batch();
  take_masks();
  take_positions();
}

void DotProductAttention::refuse(std::string_view why) const {
  fail<ArgumentError>("scaled_dot_product_attention: {}: query {}, key {}, value {}", why,
                      type_of(query_), type_of(key_), type_of(value_));
}

void DotProductAttention::check_operands() const {
  const DType dtype = query_.dtype();
  if (!is_float(dtype) || key_.dtype() != dtype || value_.dtype() != dtype) {
    refuse("the operands must have one floating-point type");
  }
  if (std::min({rank_of(query_), rank_of(key_), rank_of(value_)}) < 2) {
    refuse("each operand needs at least two axes");
  }
  if (!assume_equal(shape_of(query_).back(), shape_of(key_).back())) {
    refuse("queries and keys differ in depth");
  }
  if (!assume_equal(shape_of(key_).rbegin()[1], shape_of(value_).rbegin()[1])) {
    refuse("there must be one value for each key");
  }
  if (const double cap = options_.soft_cap.value_or(1); !(cap > 0) || std::isinf(cap)) {
    refuse(text("the soft cap must be positive and finite, not {}", cap));
  }
  const int64_t window =
      std::min(options_.left_window.value_or(0), options_.right_window.value_or(0));
  if (window < 0) refuse(text("a window cannot be {} keys long", window));
}

void DotProductAttention::find_batch() {
  const Expr heads = heads_of(query_);
  const Expr shared_heads = heads_of(key_) == 1 ? heads_of(value_) : heads_of(key_);
  if (shared_heads != 1 && heads != 1 && !assume_equal(heads, shared_heads) &&
      specialize(shared_heads) > 1 && specialize(heads) != 1) {
    groups_ = specialize(shared_heads);
    if (specialize(heads) % groups_ != 0)
      refuse("the query heads do not divide among the key heads");
  }
  const auto batch_of = [&](const Tensor& x) {
    Shape batch = part(shape_of(x), 0, rank_of(x) - 2);
    if (groups_ > 0 && assume_equal(heads_of(x), groups_)) batch.back() = heads;
    return batch;
  };
  std::optional<Shape> batch = broadcast_shapes(batch_of(query_), batch_of(key_));
  if (batch) batch = broadcast_shapes(*batch, batch_of(value_));
  if (!batch) refuse("the batch axes do not broadcast");
  batch_ = *batch;
}

/// Gives the heads of a group an axis of their own, along which keys and values just broadcast.
Tensor DotProductAttention::grouped(const Tensor& x) const {
  if (groups_ == 0) return x;
  Shape shape = shape_of(x);
  shape.rbegin()[2] = specialize(heads_of(x)) / groups_;
  shape.insert(shape.end() - 3, groups_);
  return reshape(x, shape);
}

/// Lines keys or values up with the grouped queries.
Tensor DotProductAttention::shared(const Tensor& x) const {
  if (groups_ == 0) return x;
  return heads_of(x) == heads_of(query_) ? grouped(x) : expand_dims(x, {-3});
}

/// Returns `x` as it is, once it is known to broadcast to `shape`.
Tensor DotProductAttention::fitted(const Tensor& x, const Shape& shape,
                                   std::string_view what) const {
  if (!broadcast_indices(shape_of(x), shape)) {
    refuse(text("{} {} does not broadcast to [{}]", what, type_of(x), join(shape)));
  }
  return x;
}

Tensor DotProductAttention::floats(const Tensor& x, const Shape& shape,
                                   std::string_view what) const {
  if (!is_float(x.dtype())) refuse(text("{} {} is not floating-point", what, type_of(x)));
  return fitted(cast(x, arithmetic_type(query_.dtype())), shape, what);
}

Tensor DotProductAttention::integers(const Tensor& x, const Shape& shape,
                                     std::string_view what) const {
  if (!is_integer(x.dtype())) refuse(text("{} {} must hold integers", what, type_of(x)));
  return as_int64(fitted(x, shape, what), what);
}

/// A sink is a further key before the others. This gives `x` zeros for it along an axis of keys.
Tensor DotProductAttention::with_sink(const Tensor& x, int axis_from_end) const {
  if (!options_.sinks) return x;
  return pad_axis(x, rank_of(x) - axis_from_end, 1, 0, zeros({}, x.dtype()));
}

void DotProductAttention::take_masks() {
  const Shape shape = joined(batch_, {queries_, keys_});
  const auto for_all_keys = [&](const Tensor& x) { return with_sink(broadcast_to(x, shape), 1); };
  if (const std::optional<Tensor>& mask = options_.mask) {
    if (mask->dtype() != DType::Bool && !is_float(mask->dtype())) {
      refuse(text("the mask {} is neither bool nor floating-point", type_of(*mask)));
    }
    extras_[Mask] = for_all_keys(mask->dtype() == DType::Bool ? fitted(*mask, shape, "the mask")
                                                              : floats(*mask, shape, "the mask"));
  }
  if (options_.bias) extras_[Bias] = for_all_keys(floats(*options_.bias, shape, "the bias"));
  if (options_.sinks) {
    extras_[Sink] = expand_dims(floats(*options_.sinks, batch_, "sinks"), {-2, -1});
  }
}

/// Finds the keys that each query sees: as formulas if its position is one, and otherwise as data.
void DotProductAttention::take_positions() {
  const std::optional<int64_t> left = shortened(options_.left_window);
  const std::optional<int64_t> right = options_.is_causal ? 0 : shortened(options_.right_window);
  std::optional<Expr> formula = Expr::index(0, queries_);
  Tensor places;
  if (options_.query_positions) {
    places = integers(*options_.query_positions, joined(batch_, {queries_}), "query_positions");
    const Iota* range = shape_of(places) == Shape{queries_} ? as<Iota>(places) : nullptr;
    formula = range != nullptr ? std::optional(range->value) : std::nullopt;
  }
  std::optional<Tensor> end;
  if (options_.key_lengths) {
    end = expand_dims(integers(*options_.key_lengths, batch_, "key_lengths"), {-2, -1});
  }
  if (formula) {
    if (left) first_key_ = *formula - *left;
    // Even a query that comes before all keys sees the sink, which is key -1.
    if (right) last_key_ = options_.sinks ? maximum(*formula + *right, -1) : *formula + *right;
  } else {
    places = expand_dims(places, -1);
    if (left) extras_[FirstKey] = as_key_number(places - *left);
    if (right) end = end ? minimum(places + (*right + 1), *end) : places + (*right + 1);
  }
  if (end) extras_[EndKey] = as_key_number(*end);
  if (conventions_.lead && !last_key_) last_key_ = Expr::index(0, queries_) + *conventions_.lead;
}

AttentionOperands DotProductAttention::operands() const {
  const Tensor query = widen(grouped(query_));
  const Shape shape = joined(batch_, {queries_, keys_ + (options_.sinks ? 1 : 0)});
  Tensors extras{score_scale(query, options_.scale)};
  for (const Tensor& extra : extras_) {
    if (Node::is_set(extra)) extras.push_back(grouped(broadcast_to(extra, shape)));
  }
  return {query, widen(swapaxes(shared(with_sink(key_, 2)), -1, -2)),
          widen(shared(with_sink(value_, 2))), extras};
}

Tensor DotProductAttention::score(const Tensor& products, const Tensors& operands,
                                  double hidden) const {
  Extras extras = extras_;
  auto next = operands.begin() + 1;
  for (Tensor& extra : extras) {
    if (Node::is_set(extra)) extra = *next++;
  }
  Tensor scores = products * operands[0];
  if (const std::optional<double> cap = options_.soft_cap)
    scores = tanh(scores * (1 / *cap)) * *cap;

  const Shape& shape = shape_of(products);
  const Indices at = identity_indices(shape);
  const Tensor key = iota(shape, at.back() - (options_.sinks ? 1 : 0));
  const Tensor key_number = cast(key, DType::Int32);
  const auto for_query = [&](const Expr& formula) {
    return iota(shape, substitute_indices(formula, Indices{at.rbegin()[1]}));
  };
  Tensors conditions;
  if (Node::is_set(extras[FirstKey])) conditions.push_back(extras[FirstKey] <= key_number);
  if (Node::is_set(extras[EndKey])) conditions.push_back(key_number < extras[EndKey]);
  if (first_key_) conditions.push_back(less_equal(for_query(*first_key_), key));
  Tensors up_to_last;
  if (last_key_) up_to_last.push_back(less_equal(key, for_query(*last_key_)));
  if (!options_.sinks) return masked(scores, extras, joined(conditions, up_to_last), hidden);
  // A schedule skips key blocks only by a comparison that comes after the sink is put in.
  scores = where(key_number < 0, extras[Sink], masked(scores, extras, conditions, hidden));
  return masked(scores, {}, up_to_last, hidden);
}

/// Applies the mask and the bias among `extras`, and hides the keys that fail a condition.
Tensor DotProductAttention::masked(const Tensor& scores, const Extras& extras,
                                   const Tensors& conditions, double hidden) const {
  Tensors shows = conditions;
  std::optional<Tensor> added;
  if (const Tensor& mask = extras[Mask]; Node::is_set(mask) && mask.dtype() == DType::Bool) {
    shows.insert(shows.begin(), mask);
  } else if (Node::is_set(mask)) {
    added = mask;
  }
  if (conventions_.hidden_mask) {
    for (const Tensor& condition : std::exchange(shows, {})) {
      added = where(condition, added.value_or(scalar_like(scores, 0)), *conventions_.hidden_mask);
    }
  }
  if (Node::is_set(extras[Bias])) added = added ? *added + extras[Bias] : extras[Bias];
  Tensor result = added ? scores + *added : scores;
  for (const Tensor& condition : shows) result = where(condition, result, hidden);
  return result;
}

Tensor DotProductAttention::fused() const {
  const auto to_scores = [&](const Tensor& products, const Tensors& extras) {
    return score(products, extras, -infinity);
  };
  return attention(operands(), to_scores, conventions_.undefined, options_.sinks.has_value());
}

/// The scores outside the composite, with the heads in groups and with any sink.
Tensor DotProductAttention::stored_scores(double hidden) const {
  const AttentionOperands all = operands();
  return score(matmul(all.query, all.key), all.extras, hidden);
}

/// Takes the axis of the groups and the sink out of a tensor like `stored_scores`.
Tensor DotProductAttention::for_each_key(const Tensor& x) const {
  const Tensor real = narrow(x, rank_of(x) - 1, options_.sinks ? 1 : 0, keys_);
  return groups_ == 0 ? real : flatten(real, -4, -3);
}

Tensor DotProductAttention::scores(double hidden) const {
  return for_each_key(stored_scores(hidden));
}

Tensor DotProductAttention::weights() const {
  return for_each_key(attention_weights(stored_scores(-infinity), conventions_.undefined));
}

Tensor DotProductAttention::result() const {
  const auto with_dropout = [&] {
    const Tensor kept = dropout(weights(), options_.dropout, true, options_.random_key);
    return matmul(grouped(kept), widen(shared(value_)));
  };
  const Tensor wide = options_.dropout == 0 ? fused() : with_dropout();
  return reshape(cast(wide, query_.dtype()), joined(batch_, {queries_, shape_of(value_).back()}));
}

}  // namespace ops

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  return ops::DotProductAttention(query, key, value, options).result();
}

}  // namespace plait
