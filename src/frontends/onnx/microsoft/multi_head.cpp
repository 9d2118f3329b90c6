#include "frontends/onnx/microsoft/multi_head.h"

#include <limits>

#include "base/text.h"
#include "frontends/onnx/heads.h"
#include "frontends/onnx/input_checks.h"
#include "ops/attention/attention.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// A vector has the end of each sequence. After those come their starts if it has two entries for
/// each, and offsets that only a GPU needs if it has three and two more.
Tensor keys_within_lengths(const Tensor& mask, const Expr& batch, const Expr& keys) {
  const Expr& size = shape_of(mask)[0];
  const Tensor key = positions({keys}, 0);
  const auto limits = [&](const Expr& first) {
    return reshape(narrow(mask, 0, first, batch), {batch, 1, 1, 1});
  };
  if (assume_equal(size, batch)) return key < limits(0);
  if (assume_equal(size, batch * 2)) return logical_and(key < limits(0), key >= limits(batch));
  if (assume_equal(size, batch * 3 + 2)) return key < limits(0);
  fail<ArgumentError>("the mask {} does not fit a batch of {}", type_of(mask), batch);
}

/// Broadcasts to [batch, 1, queries, keys].
Tensor unmasked_keys(const Tensor& mask, const MultiHeadOperands& given) {
  const Expr& queries = shape_of(given.query)[2];
  const Expr& keys = shape_of(given.key)[2];
  if (is_integer(mask.dtype())) {
    const Shape& shape = shape_of(mask);
    if (count(shape) == 1) return keys_within_lengths(mask, shape_of(given.query)[0], keys);
    // One column stands for no mask at all.
    if (count(shape) == 2 && !assume_equal(shape[1], keys) && assume_equal(shape[1], 1)) {
      return full({}, true);
    }
    if (count(shape) == 2) return expand_dims(mask, {1, 2}) > 0;
    if (count(shape) == 3) return expand_dims(mask, 1) > 0;
    // A table for the longest sequence, whose rows are positions rather than queries.
    if (count(shape) == 4 && assume_at_least(shape[2], given.past + queries) &&
        assume_at_least(shape[3], keys)) {
      return narrow(narrow(mask, 2, given.past, queries), 3, 0, keys) > 0;
    }
  }
  fail<ArgumentError>("{} is no mask for {} queries and {} keys", type_of(mask), queries, keys);
}

/// The extras are what the mask adds, and then any bias.
struct MultiHeadScoring {
  Tensor operator()(const Tensor& products, const Tensors& extras) const {
    const Tensor masking =
        is_causal ? where(is_past(shape_of(products)), extras[0], future) : extras[0];
    return products * factor + (count(extras) > 1 ? masking + extras[1] : masking);
  }

  Tensor is_past(const Shape& shape) const {
    const Indices at = identity_indices(shape);
    const Tensor key = positions(shape, 3);
    Tensor is_seen = less_equal(key, iota(shape, at[2] + past));
    if (!has_surplus_keys) return is_seen;
    // ONNX Runtime hides nothing from the last query, which only shows here.
    return logical_or(is_seen, positions(shape, 2) == size_value(shape[2] - 1));
  }

  double factor;
  bool is_causal;
  Expr past;
  /// Whether there are more new keys than queries.
  bool has_surplus_keys;
  /// What stands in for the mask at a later key.
  double future;
};

}  // namespace

ExtendedCache::ExtendedCache(const std::optional<Tensor>& past, const Tensor& fresh,
                             const std::optional<Expr>& filled)
    : attended(fresh), present(fresh) {
  if (!past) return;
  const int axis = rank_of(fresh) - 2;
  if (rank_of(*past) != rank_of(fresh) || past->dtype() != fresh.dtype()) {
    fail<ArgumentError>("{} is no past for {}", type_of(*past), type_of(fresh));
  }
  if (!filled) {
    attended = present = concat({*past, fresh}, axis);
    return;
  }
  const Expr& capacity = shape_of(*past)[axis];
  const Expr total = *filled + shape_of(fresh)[axis];
  if (!assume_at_least(capacity, total)) {
    fail<ArgumentError>("the buffer {} has no room for {} positions", type_of(*past), total);
  }
  present = concat(
      {narrow(*past, axis, 0, *filled), fresh, narrow(*past, axis, total, capacity - total)}, axis);
  attended = narrow(present, axis, 0, total);
}

MultiHeadResults attend_with_heads(Call& call, const MultiHeadOperands& given) {
  const Tensor query = computed_floats(given.query);
  const Shape& shape = shape_of(query);
  const Shape scores{shape[0], shape[1], shape[2], shape_of(given.key)[2]};
  const auto fitted = [&](const Tensor& x, const Expr& size) {
    return broadcast_to(cast(computed_floats(x), query.dtype()),
                        {shape[0], shape[1], scores[3], size});
  };
  AttentionOperands operands{query,
                             swapaxes(fitted(given.key, shape[3]), 2, 3),
                             fitted(given.value, shape_of(given.value)[3]),
                             {scalar_like(query, 0)}};
  const double filter = call.real("mask_filter_value", -10000);
  if (given.mask) {
    operands.extras[0] = where(unmasked_keys(*given.mask, given), operands.extras[0], filter);
  }
  if (given.bias) operands.extras.push_back(cast(computed_floats(*given.bias), query.dtype()));
  for (Tensor& extra : operands.extras) extra = broadcast_to(extra, scores);

  // ONNX Runtime gives later keys the lowest finite number, so a row whose other keys are masked as
  // deeply mixes them in. Where no such row can arise, -inf means the same, and lets a schedule
  // skip.
  constexpr double lowest = std::numeric_limits<float>::lowest();
  const bool is_finite = given.bias || (given.mask && !(filter > lowest / 2));
  const bool is_causal = call.flag("unidirectional");
  const double stated = call.real("scale", 0);
  MultiHeadScoring scoring{stated != 0 ? stated : score_scale(query, {}), is_causal, given.past,
                           is_causal && !assume_at_least(given.past + shape[2], scores[3]),
                           is_finite ? lowest : -infinity};
  const Tensor mixed = attention(operands, scoring, UndefinedRow::NaN);
  scoring.future = lowest;
  const DType dtype = given.query.dtype();
  return {cast(join_heads(mixed), dtype),
          cast(scoring(matmul(operands.query, operands.key), operands.extras), dtype)};
}

}  // namespace plait::onnx
