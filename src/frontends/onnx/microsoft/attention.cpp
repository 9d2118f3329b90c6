#include "frontends/onnx/operators/translations.h"
#include "ops/attention/dot_product.h"
#include "ops/linalg/linear_algebra.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// The keys or the values of earlier calls and of this one, along the last axis but one.
struct ExtendedCache {
  /// With `filled`, `past` is a buffer of fixed size that holds only so many.
  ExtendedCache(const std::optional<Tensor>& past, const Tensor& fresh,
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
        {narrow(*past, axis, 0, *filled), fresh, narrow(*past, axis, total, capacity - total)},
        axis);
    attended = narrow(present, axis, 0, total);
  }

  Tensor attended;
  /// The cache that the next call gets.
  Tensor present;
};

/// The tensors are [batch, heads, length, size].
struct MultiHeadOperands {
  Tensor query;
  Tensor key;
  Tensor value;
  /// How many of the keys come from earlier calls.
  Expr past;
  /// The mask may be lengths, a row for each sequence, or a whole table.
  std::optional<Tensor> mask;
  std::optional<Tensor> bias;
};

struct MultiHeadResults {
  /// [batch, length, heads * size]
  Tensor mixed;
  Tensor scores;
};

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

/// Takes the attributes `scale`, `unidirectional` and `mask_filter_value` from the call.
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

/// The rotary embedding of GPT-NeoX, for which Attention has no tables.
Tensor rotate_from_position(const Tensor& x, const Expr& first, const Expr& rotated) {
  const Tensor angles = rotary_angles(positions({shape_of(x)[2]}, 0) + size_value(first), rotated);
  return rotate_heads(x, cos(angles), sin(angles), rotated, false);
}

/// The inputs of Attention and QAttention, after the projection.
struct SelfAttentionInputs {
  /// [batch, length, features]: queries, keys and values side by side.
  Tensor projected;
  std::optional<Tensor> mask;
  /// [2, batch, heads, length, size]: keys, then values.
  std::optional<Tensor> past;
  std::optional<Tensor> bias = {};
  /// How much of `past` is in use, if not all.
  std::optional<Expr> filled = {};
};

Tensors attend_to_self(Call& call, const SelfAttentionInputs& given) {
  const std::optional<Sizes> sizes = call.find<Sizes>("qkv_hidden_sizes");
  if (sizes && (count(*sizes) != 3 || (*sizes)[0] != (*sizes)[1] || std::ranges::min(*sizes) < 1)) {
    fail<FormatError>("qkv_hidden_sizes cannot be [{}]", join(*sizes));
  }
  const int64_t heads = counting_attribute(call, "num_heads");
  Tensors parts = sizes ? split(given.projected, *sizes, 2) : split(given.projected, 3, 2);
  for (Tensor& x : parts) x = split_heads(x, heads);
  if (given.past && (rank_of(*given.past) != 5 || !assume_equal(shape_of(*given.past)[0], 2))) {
    fail<ArgumentError>("{} is not a pair of past keys and values", type_of(*given.past));
  }
  const Expr past = given.filled.value_or(given.past ? shape_of(*given.past)[3] : 0);
  if (const int64_t rotated = call.integer("rotary_embedding_dim", 0); call.flag("do_rotary")) {
    for (const int n : {0, 1}) {
      parts[n] =
          rotate_from_position(parts[n], past, rotated == 0 ? shape_of(parts[n])[3] : rotated);
    }
  }
  Tensors present;
  if (given.past || call.has_output(1)) {
    const ExtendedCache cache(given.past, stack({parts[1], parts[2]}), given.filled);
    parts = joined({parts[0]}, unstack(cache.attended));
    present = {cache.present};
  }
  const MultiHeadOperands operands{parts[0], parts[1], parts[2], past, given.mask, given.bias};
  return joined({attend_with_heads(call, operands).mixed}, present);
}

Results translate_microsoft_attention(Call& call) {
  Tensor projected = matmul(input_of_rank(call, 0, 3), input_of_rank(call, 1, 2));
  if (call.has_input(2)) projected += input_of_shape(call, 2, {shape_of(projected)[2]});
  SelfAttentionInputs given{projected, call.optional_input(3), call.optional_input(4),
                            call.optional_input(5)};
  const bool has_length = call.has_input(6);
  if (call.flag("past_present_share_buffer") && given.past) {
    if (!has_length) throw FormatError("a shared buffer needs past_sequence_length");
    given.filled = changing_size(call, 6);
  }
  return attend_to_self(call, given);
}

/// Bytes less their zero points, and their products, are exact in float32. A long sum may round,
/// but by no more than the float arithmetic that follows.
Results translate_quantized_attention(Call& call) {
  const Expr features = shape_of(input_of_rank(call, 1, 2))[1];
  const auto spread = [&](int position, const Shape& shape) {
    return broadcast_to(flatten(cast(call.input(position), DType::Float32)), shape);
  };
  const auto centered = [&](const Tensor& bytes, int zero_point, const Shape& shape) {
    if (bytes.dtype() != DType::Int8 && bytes.dtype() != DType::UInt8) {
      refuse_type("QAttention", bytes.dtype());
    }
    const Tensor x = cast(bytes, DType::Float32);
    return call.has_input(zero_point) ? x - spread(zero_point, shape) : x;
  };
  const Tensor products =
      matmul(centered(input_of_rank(call, 0, 3), 6, {1}), centered(call.input(1), 7, {features}));
  const Tensor bias = input_of_shape(call, 2, {features});
  const Tensor projected =
      products * (spread(3, {1}) * spread(4, {features})) + computed_floats(bias);
  if (call.flag("past_present_share_buffer")) {
    throw UnsupportedError("QAttention has no input that says how full a shared buffer is");
  }
  return attend_to_self(
      call, {cast(projected, bias.dtype()), call.optional_input(5), call.optional_input(8)});
}

/// [batch, length, heads, number, size] as `number` tensors [batch, length, heads * size].
Tensors unpack_projections(const Call& call, int position, int64_t heads, int number) {
  const Shape shape = shape_of(input_of_rank(call, position, 5));
  const Tensor packed =
      input_of_shape(call, position, {shape[0], shape[1], heads, number, shape[4]});
  return map_each(unstack(packed, 3), [](const Tensor& x) { return flatten(x, 2, 3); });
}

/// The queries, keys and values of MultiHeadAttention, with their bias and their heads.
Tensors multi_head_projections(Call& call) {
  const int64_t heads = counting_attribute(call, "num_heads");
  Tensors parts;
  if (call.has_input(2)) {
    parts = {input_of_rank(call, 0, 3), call.input(1),
             input_of_rank(call, 2, rank_of(call.input(1)))};
  } else if (call.has_input(1)) {
    parts = joined({input_of_rank(call, 0, 3)}, unpack_projections(call, 1, heads, 2));
  } else {
    parts = unpack_projections(call, 0, heads, 3);
  }
  // Keys and values that come with an axis of heads are an earlier call's, and have their bias.
  const int biased = rank_of(parts[1]) == 4 ? 1 : 3;
  for (Tensor& x : parts) x = split_heads(x, heads);
  if (!call.has_input(3)) return parts;
  const Shape sizes = map_each(parts, [&](const Tensor& x) { return shape_of(x)[3] * heads; });
  const Tensors biases = split(input_of_shape(call, 3, {sizes[0] + sizes[1] + sizes[2]}), sizes);
  for (int n = 0; n < biased; ++n) {
    parts[n] += reshape(biases[n], {heads, 1, shape_of(parts[n])[3]});
  }
  return parts;
}

/// In a beam search, each past position is read from the beam that the input `cache_indirection`
/// names. The new ones are each beam's own.
Tensor follow_beams(const Call& call, const Tensor& cache, const Expr& past) {
  const Shape& shape = shape_of(cache);
  const Tensor table = input_of_rank(call, 9, 3);
  const Expr& beams = shape_of(table)[1];
  if (!assume_equal(shape_of(table)[0] * beams, shape[0]) ||
      !assume_at_least(shape_of(table)[2], past)) {
    fail<ArgumentError>("{} does not name a beam for each of {}", type_of(table), type_of(cache));
  }
  const Tensor chosen = integers_below(narrow(table, 2, 0, past), beams) +
                        positions({shape_of(table)[0], 1, 1}, 0) * size_value(beams);
  const Tensor earlier =
      take_along_axis(narrow(cache, 2, 0, past), reshape(chosen, {shape[0], 1, past, 1}), 0);
  return concat({earlier, narrow(cache, 2, past, shape[2] - past)}, 2);
}

Results translate_multi_head_attention(Call& call) {
  const Tensors parts = multi_head_projections(call);
  if (call.has_input(6) != call.has_input(7)) {
    throw FormatError("past_key and past_value must be given together");
  }
  std::optional<Expr> filled;
  if (call.has_input(8) && call.has_input(6)) filled = changing_size(call, 8);
  const ExtendedCache keys(call.optional_input(6), parts[1], filled);
  const ExtendedCache values(call.optional_input(7), parts[2], filled);
  const Expr past = shape_of(keys.attended)[2] - shape_of(parts[1])[2];
  const auto attended = [&](const ExtendedCache& cache) {
    return call.has_input(9) ? follow_beams(call, cache.attended, past) : cache.attended;
  };
  const auto [mixed, scores] =
      attend_with_heads(call, {parts[0], attended(keys), attended(values), past,
                               call.optional_input(4), call.optional_input(5)});
  return Tensors{mixed, keys.present, values.present, scores};
}

Results translate_microsoft_rotary_embedding(Call& call) {
  // No kernel of ONNX Runtime applies the scale.
  call.ignore("scale");
  if (call.flag("is_packed_batching")) throw UnsupportedError("packed batches are not supported");
  const Shape table = shape_of(input_of_rank(call, 2, 2));
  const int64_t asked = call.integer("rotary_embedding_dim", 0);
  int64_t heads = call.integer("num_heads", 0);
  if (heads == 0 && rank_of(call.input(0)) == 3) {
    if (asked != 0) throw FormatError("rotary_embedding_dim needs num_heads");
    heads = specialize(shape_of(call.input(0))[2]) / std::max<int64_t>(specialize(table[1] * 2), 1);
  }
  const Tensor x = split_heads(call.input(0), heads);
  const Shape& shape = shape_of(x);
  const Expr rotated = asked == 0 ? shape[3] : asked;
  // A lone number is the first position of every sequence.
  const Tensor places =
      rank_of(call.input(1)) < 2
          ? as_int64(reshape(call.input(1), {}), "position_ids") + positions({shape[2]}, 0)
          : input_of_shape(call, 1, {shape[0], shape[2]});
  // The operator's schema also allows a wider table, but ONNX Runtime then reads across the rows.
  if (!assume_equal(table[1] * 2, rotated)) {
    fail<ArgumentError>("{} is no table for {} features", type_of(call.input(2)), rotated);
  }
  const auto rows = [&](int position) {
    return take(input_of_shape(call, position, table), without_wrapping(places, table[0]), 0);
  };
  const Tensor result = rotate_heads(x, rows(2), rows(3), rotated, call.flag("interleaved"));
  return rank_of(call.input(0)) == 3 ? join_heads(result) : result;
}

}  // namespace

OperatorTable microsoft_attention_operators() {
  return {
      {"com.microsoft::Attention", translate_microsoft_attention},
      {"com.microsoft::GroupQueryAttention", translate_group_query_attention},
      {"com.microsoft::MultiHeadAttention", translate_multi_head_attention},
      {"com.microsoft::QAttention", translate_quantized_attention},
      {"com.microsoft::RotaryEmbedding", translate_microsoft_rotary_embedding},
  };
}

}  // namespace plait::onnx
