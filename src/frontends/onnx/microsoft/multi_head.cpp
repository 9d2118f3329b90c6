#include "frontends/onnx/microsoft/multi_head.h"

#include <limits>

#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators/translations.h"
#include "ops/attention/dot_product.h"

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

/// ONNX Runtime hides nothing from the last query, which shows where there are more new keys than
/// queries.
Tensor causal_positions(const MultiHeadOperands& given) {
  const Expr& queries = shape_of(given.query)[2];
  const Expr& keys = shape_of(given.key)[2];
  Tensor places = iota({queries}, Expr::index(0, queries) + given.past);
  if (assume_at_least(given.past + queries, keys)) return places;
  return where(positions({queries}, 0) == size_value(queries - 1), size_value(keys), places);
}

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
  const auto fitted = [&](const Tensor& x, const Expr& size) {
    return broadcast_to(cast(computed_floats(x), query.dtype()),
                        {shape[0], shape[1], shape_of(given.key)[2], size});
  };
  AttentionOptions options{.is_causal = call.flag("unidirectional")};
  if (options.is_causal) options.query_positions = causal_positions(given);
  if (const double scale = call.real("scale", 0); scale != 0) options.scale = scale;
  const double filter = call.real("mask_filter_value", -10000);
  if (given.mask)
    options.mask = where(unmasked_keys(*given.mask, given), scalar_like(query, 0), filter);
  if (given.bias) options.bias = computed_floats(*given.bias);
  const auto attend = [&](double hidden_mask) {
    return DotProductAttention(query, fitted(given.key, shape[3]),
                               fitted(given.value, shape_of(given.value)[3]), options,
                               {UndefinedRow::NaN, hidden_mask});
  };

  // ONNX Runtime gives later keys the lowest finite number, so a row whose other keys are masked as
  // deeply mixes them in. Where no such row can arise, -inf means the same, and lets a schedule
  // skip.
  constexpr double lowest = std::numeric_limits<float>::lowest();
  const bool is_finite = given.bias || (given.mask && !(filter > lowest / 2));
  const DType dtype = given.query.dtype();
  return {cast(join_heads(attend(is_finite ? lowest : -infinity).result()), dtype),
          cast(attend(lowest).scores(), dtype)};
}

}  // namespace plait::onnx
