#include <limits>
#include <tuple>

#include "frontends/onnx/operators/translations.h"
#include "ops/attention/dot_product.h"
#include "ops/nn/normalization.h"

// The lengths of the sequences stay data throughout, and the total length is a size that the plan
// may bind, so one compile serves a prompt and every token after it.

namespace plait::onnx {
namespace {

using namespace ops;

/// How a cache stores its numbers: as they are, as int8, or two to a byte.
class CacheCoding {
 public:
  /// `bits` is 0 for floats. `scales` has one element, or one for each feature of each head.
  CacheCoding(int64_t bits, const std::optional<Tensor>& scales, const Shape& heads) : bits_(bits) {
    if (bits == 0) return;
    if (bits != 4 && bits != 8) fail<FormatError>("a cache cannot have {} bits", bits);
    if (!scales) throw FormatError("a quantized cache needs its scales");
    const Tensor each = broadcast_to(flatten(computed_floats(*scales)), {heads[1] * heads[3]});
    scales_ = reshape(each, {heads[1], 1, heads[3]});
  }

  Tensor encode(const Tensor& x) const {
    if (bits_ == 0) return x;
    const Tensor steps = round(computed_floats(x) / scales_);
    if (bits_ == 8) return cast(clip(steps, -128, 127), DType::Int8);
    const Shape& shape = shape_of(x);
    const Tensor nibbles = cast(clip(steps, -8, 7) + 8, DType::UInt8);
    const Tensors pairs =
        unstack(reshape(nibbles, {shape[0], shape[1], shape[2], floor_divide(shape[3], 2), 2}), 4);
    return pairs[0] | (pairs[1] << 4);
  }

  Tensor decode(const Tensor& stored) const {
    if (bits_ == 0) return computed_floats(stored);
    if (bits_ == 8) return cast(stored, DType::Float32) * scales_;
    const Tensor nibbles = flatten(stack({stored & 15, stored >> 4}, 4), 3, 4);
    return (cast(nibbles, DType::Float32) - 8) * scales_;
  }

 private:
  int64_t bits_;
  Tensor scales_;
};

/// Where one call finds and puts the positions of each sequence.
/// Tensors are int64 [batch, 1, 1, 1].
struct CacheLayout {
  /// The rows of `past` that are in use, then those of `fresh`, and then zeros.
  Tensor extend(const Tensor& past, const Tensor& fresh) const {
    // Clearing the rest keeps whatever a buffer held, NaN included, out of the products.
    const Tensor zero = zeros({}, past.dtype());
    const Tensor grown = pad_axis(past, 2, 0, rows - shape_of(past)[2], zero);
    const Tensor cleared = where(positions({rows, 1}, 0) < kept, grown, zero);
    const Shape& shape = shape_of(fresh);
    Indices at = identity_indices(shape);
    at[2] = 0;
    const Tensor places = broadcast_to(kept + positions({shape[2], 1}, 0), shape);
    return Selection{shape, at, {2}, {places}}.write(cleared, fresh);
  }

  /// What the next call gets of such an extended cache.
  Tensor hand_on(const Tensor& extended) const {
    if (!eviction) return extended;
    const Tensor sources = eviction->dropped + positions({eviction->capacity, 1}, 0);
    const Tensor is_used = sources < used;
    return where(is_used, take_along_axis(extended, where(is_used, sources, 0), 2), 0);
  }

  /// The rows of an extended cache, and how many of them any query may see.
  Expr rows;
  Expr keys;
  /// The position that the first row holds.
  Tensor origin;
  /// The rows in use before the call and after it.
  Tensor kept;
  Tensor used;

  /// A cache that holds only a window drops its oldest rows.
  struct Eviction {
    Expr capacity;
    Tensor dropped;
  };
  std::optional<Eviction> eviction = {};
};

/// The layout of a cache of `capacity` rows that must keep the last `window` positions, as
/// sequences grow from the lengths `before` to `after` by at most `fresh`.
CacheLayout windowed_layout(const Expr& capacity, int64_t window, const Expr& fresh,
                            const Tensor& before, const Tensor& after) {
  if (window < 1 || !assume_at_least(capacity, window)) {
    fail<ArgumentError>("a cache of {} rows cannot hold a window of {}", capacity, window);
  }
  // Whenever the cache overflows, it drops as many rows as the window can spare.
  const Tensor spare = size_value(capacity - window + 1);
  const auto evicted = [&](const Tensor& length) {
    return floor_divide(maximum(length - size_value(capacity), 0) + spare - 1, spare) * spare;
  };
  const Tensor origin = evicted(before);
  const Expr rows = capacity + fresh;
  return {rows,           rows,
          origin,         before - origin,
          after - origin, CacheLayout::Eviction{capacity, evicted(after) - origin}};
}

enum GroupQueryInput : uint8_t {
  PastKeyInput = 3,
  PastValueInput,
  LastPositionsInput,
  TotalLengthInput,
  CosineInput,
  SineInput,
  PositionIdsInput,
  ScoreBiasInput,
  HeadSinkInput,
  KeyScaleInput,
  ValueScaleInput,
  QueryNormInput,
  KeyNormInput,
  QueryLengthsInput,
};

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Call& call)
      : call_(call),
        is_causal_(call.flag("causal", true)),
        is_windowed_(call.flag("sliding_window_cache")),
        window_(std::min<int64_t>(call.integer("local_window_size", -1),
                                  std::numeric_limits<int32_t>::max())) {
    if (window_ >= 0 && !is_causal_) throw FormatError("only causal attention has a local window");
    if (call.has_input(PastKeyInput) != call.has_input(PastValueInput)) {
      throw FormatError("past_key and past_value must be given together");
    }
    take_heads();
    take_lengths();
    normalize();
    rotate();
  }

  Tensors outputs() {
    const int64_t bits = call_.integer("kv_cache_bit_width", 0);
    const auto [keys, present_keys] =
        cached(key_, PastKeyInput, KeyScaleInput, "k_quant_type", bits);
    const auto [values, present_values] =
        cached(value_, PastValueInput, ValueScaleInput, "v_quant_type", bits);
    const int64_t score_mode = call_.integer("qk_output", 0);
    const Tensor query = computed_floats(query_);
    const auto shared = [&](const Tensor& x) {
      return repeat_heads(cast(x, query.dtype()), shape_of(query)[1]);
    };
    AttentionConventions conventions;
    if (is_causal_ && !query_lengths_) conventions.lead = maximum(layout_.keys - length_, 0);
    const DotProductAttention attended(query, shared(keys), shared(values),
                                       choose_options(score_mode != 0), conventions);
    return joined(
        {cast(join_heads(attended.result()), query_.dtype()), present_keys, present_values},
        requested_scores(score_mode, attended));
  }

 private:
  void take_heads() {
    const int64_t heads = counting_attribute(call_, "num_heads");
    const int64_t shared = counting_attribute(call_, "kv_num_heads");
    const Tensor first = input_of_rank(call_, 0, 3);
    batch_ = shape_of(first)[0];
    length_ = shape_of(first)[1];
    if (!call_.has_input(1) && !call_.has_input(2)) {
      const Tensors parts =
          split(split_heads(first, heads + 2 * shared), {heads, shared, shared}, 1);
      std::tie(query_, key_, value_) = std::tie(parts[0], parts[1], parts[2]);
      return;
    }
    query_ = split_heads(first, heads);
    // A layer that reads another layer's cache brings no keys of its own.
    const Expr fresh = assume_equal(shape_of(input_of_rank(call_, 1, 3))[1], length_) ? length_ : 0;
    const Shape shape{batch_, fresh, shape_of(query_)[3] * shared};
    key_ = split_heads(input_of_shape(call_, 1, shape), shared);
    value_ = split_heads(input_of_shape(call_, 2, shape), shared);
  }

  Tensor per_sequence(int position, const Expr& limit) const {
    return integers_below(reshape(call_.input(position), {batch_, 1, 1, 1}), limit);
  }

  void take_lengths() {
    const bool has_past = call_.has_input(PastKeyInput);
    const Expr& fresh = shape_of(key_)[2];
    const Expr capacity = has_past ? shape_of(input_of_rank(call_, PastKeyInput, 4))[2] : 0;
    total_ = has_past ? changing_size(call_, TotalLengthInput) : fresh;
    if (!call_.has_input(TotalLengthInput)) throw FormatError("total_sequence_length is missing");
    const Tensor after = per_sequence(LastPositionsInput, total_) + 1;
    if (call_.has_input(QueryLengthsInput)) {
      query_lengths_ = minimum(per_sequence(QueryLengthsInput, length_ + 1), after);
    }
    // A sequence that is shorter than the queries is a prompt with padding after it.
    start_ = maximum(after - query_lengths_.value_or(size_value(length_)), 0);
    const Tensor before = fresh == 0 ? after : start_;
    if (is_windowed_) {
      layout_ = windowed_layout(capacity, window_, fresh, before, after);
    } else if (assume_at_least(capacity + fresh, total_)) {
      // A buffer that has room keeps its size, and any other grows.
      layout_ = {maximum(capacity, total_), total_, zeros_like(before), before, after};
    } else {
      fail<ArgumentError>("{} past and {} new keys do not make {}", capacity, fresh, total_);
    }
  }

  void normalize() {
    const double epsilon = call_.real("qk_norm_epsilon", 1e-6F);
    const auto normalized = [&](const Tensor& x, int position, std::string_view name) {
      const double own = call_.real(name, epsilon);
      if (!call_.has_input(position)) return x;
      const Tensor gain = computed_floats(input_of_shape(call_, position, {shape_of(x)[3]}));
      return cast(rms_normalize(computed_floats(x), {3}, own).value * gain, x.dtype());
    };
    query_ = normalized(query_, QueryNormInput, "q_norm_epsilon");
    key_ = normalized(key_, KeyNormInput, "k_norm_epsilon");
  }

  /// [batch, 1, queries, 1]
  Tensor query_positions() const { return start_ + positions({length_, 1}, 0); }

  Tensor is_real_query() const { return positions({length_, 1}, 0) < *query_lengths_; }

  Tensor rotary_positions() const {
    if (!call_.has_input(PositionIdsInput)) return query_positions();
    const Tensor given = as_int64(input_of_rank(call_, PositionIdsInput, 2), "position_ids");
    if (!assume_equal(shape_of(given)[0], batch_) ||
        !assume_at_least(shape_of(given)[1], length_)) {
      fail<ArgumentError>("{} has no position for each query", type_of(given));
    }
    Tensor places = reshape(narrow(given, 1, 0, length_), {batch_, 1, length_, 1});
    if (query_lengths_) return places;
    // A first prompt counts on from the very first of them.
    const Tensor counted =
        take(flatten(places), zeros_like(places), 0) + positions({length_, 1}, 0);
    return where(size_value(total_) == size_value(length_), counted, places);
  }

  void rotate() {
    const bool interleaved = call_.flag("rotary_interleaved");
    if (!call_.flag("do_rotary")) return;
    const Shape table = shape_of(input_of_rank(call_, CosineInput, 2));
    const Tensor wanted = rotary_positions();
    const Tensor places =
        reshape(query_lengths_ ? where(is_real_query(), wanted, 0) : wanted, {batch_, length_});
    const auto rows = [&](int position) {
      return take(input_of_shape(call_, position, table), without_wrapping(places, table[0]), 0);
    };
    const Tensor cosine = rows(CosineInput);
    const Tensor sine = rows(SineInput);
    query_ = rotate_heads(query_, cosine, sine, table[1] * 2, interleaved);
    if (shape_of(key_)[2] != 0) key_ = rotate_heads(key_, cosine, sine, table[1] * 2, interleaved);
  }

  /// The keys or values to attend to, and the cache for the next call.
  std::pair<Tensor, Tensor> cached(const Tensor& x, int position, int scales,
                                   std::string_view granularity, int64_t bits) {
    const bool is_quantized =
        call_.choice(granularity, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) != "NONE";
    if (is_quantized && bits == 0) throw FormatError("kv_cache_bit_width is missing");
    const CacheCoding coding(is_quantized ? bits : 0, call_.optional_input(scales), shape_of(x));
    Tensor fresh = coding.encode(x);
    if (query_lengths_ && shape_of(x)[2] != 0) fresh = where(is_real_query(), fresh, 0);
    if (!call_.has_input(position)) return {coding.decode(fresh), fresh};
    Shape shape = shape_of(fresh);
    shape[2] = shape_of(call_.input(PastKeyInput))[2];
    const Tensor past = input_of_shape(call_, position, shape);
    if (past.dtype() != fresh.dtype()) {
      fail<UnsupportedError>("expected a cache of {}, got {}", fresh.dtype(), type_of(past));
    }
    const Tensor extended = layout_.extend(past, fresh);
    return {coding.decode(narrow(extended, 2, 0, layout_.keys)), layout_.hand_on(extended)};
  }

  AttentionOptions choose_options(bool gives_scores) {
    AttentionOptions options{.is_causal = is_causal_};
    if (const double scale = call_.real("scale", 0); scale != 0) options.scale = scale;
    const double cap = call_.real("softcap", 0);
    if (cap > 0) options.soft_cap = cap;
    // The default is -1, which ONNX Runtime writes out in the models that it saves.
    if (call_.integer("smooth_softmax", -1) == 1) options.sinks = zeros({});
    if (call_.has_input(HeadSinkInput)) {
      options.sinks = input_of_shape(call_, HeadSinkInput, {shape_of(query_)[1]});
    }
    // ONNX Runtime has a kernel of its own for plain causal attention, which differs in two
    // corners. The lowest finite bias hides a key, so that a row of them gives zeros. And the
    // window of a query that is padding moves on past the last key.
    const bool is_plain = is_causal_ && cap == 0 && !options.sinks && !gives_scores;
    if (call_.has_input(ScoreBiasInput)) {
      options.bias = bias();
      if (is_plain) options.mask = *options.bias != std::numeric_limits<float>::lowest();
    }
    const Tensor rows = query_positions() - layout_.origin;
    options.query_positions = squeeze(is_plain ? rows : minimum(rows, layout_.used - 1), 3);
    options.key_lengths = squeeze(window_ == 0 ? zeros_like(layout_.used) : layout_.used, {2, 3});
    if (window_ > 0) options.left_window = window_ - 1;
    return options;
  }

  /// The bias, with a column for each row of the cache.
  Tensor bias() const {
    const Shape shape = shape_of(input_of_rank(call_, ScoreBiasInput, 4));
    Tensor given = computed_floats(
        input_of_shape(call_, ScoreBiasInput, {shape[0], shape[1], length_, total_}));
    if (!is_windowed_) return given;
    const Tensor columns = layout_.origin + positions({layout_.keys}, 0);
    return take_along_axis(given, minimum(columns, size_value(total_ - 1)), 3);
  }

  /// The fourth output, if it is asked for. It has zeros for hidden keys.
  Tensors requested_scores(int64_t mode, const DotProductAttention& attended) const {
    if (mode == 0) return {};
    if (mode != 1 && mode != 2) fail<FormatError>("there is no qk_output {}", mode);
    if (is_windowed_) throw UnsupportedError("a windowed cache has no scores for all positions");
    return {cast(mode == 2 ? attended.weights() : attended.scores(/*hidden=*/0), query_.dtype())};
  }

  Call& call_;
  const bool is_causal_;
  const bool is_windowed_;
  /// How many keys a query sees, its own included. Negative if all.
  const int64_t window_;
  Expr batch_;
  Expr length_;
  /// No sequence is longer after this call.
  Expr total_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  // Both are int64 [batch, 1, 1, 1]: the position of the first query, and how many are not padding.
  Tensor start_;
  std::optional<Tensor> query_lengths_;
  CacheLayout layout_;
};

}  // namespace

Results translate_group_query_attention(Call& call) { return GroupQueryAttention(call).outputs(); }

}  // namespace plait::onnx
