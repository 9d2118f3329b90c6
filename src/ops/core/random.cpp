#include "ops/core/random.h"

#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "graph/pending.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait::random {

using namespace ops;

namespace {

/// A 64-bit number as two uint32 tensors, which fill vector lanes better.
struct Words {
  Tensor high;
  Tensor low;
};

Words to_words(const Tensor& number) {
  return {cast(number >> 32, DType::UInt32), cast(number, DType::UInt32)};
}

Tensor to_uint64(const Words& words) {
  return (cast(words.high, DType::UInt64) << 32) | cast(words.low, DType::UInt64);
}

/// Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw. The operands are the two words
/// of the key and the two of the counter.
Tensors threefry(const Tensors& operands) {
  constexpr std::array rotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const Tensors keys = {operands[0], operands[1], operands[0] ^ operands[1] ^ 0x1BD11BDA};
  Tensor first = operands[2] + keys[0];
  Tensor second = operands[3] + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int rotation = rotations[round % rotations.size()];
    const Tensor turned = (second << rotation) | (second >> (32 - rotation));
    first += second;
    second = turned ^ first;
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    first += keys[injection % 3];
    second += keys[(injection + 1) % 3] + injection;
  }
  return {first, second};
}

/// 64 bits for each element, whose position is its counter. Streams lie 2^62 counts apart.
Words generate(const Shape& shape, const Words& key, int stream = 0) {
  constexpr int64_t word = int64_t{1} << 32;
  const Expr position = flatten_index(identity_indices(shape), shape);
  const Expr carry = assume_at_least(word, element_count(shape)) ? 0 : floor_divide(position, word);
  const Tensor high =
      cast(iota(carry == 0 ? Shape() : shape, carry + (stream << 30)), DType::UInt32);
  const Tensor low = cast(iota(shape, position), DType::UInt32);
  const Tensors words = composite("threefry", {}, {key.high, key.low, high, low}, threefry);
  return {words[0], words[1]};
}

/// Successive draws use successive keys, so this spreads the streams of nearby seeds far apart.
Tensor state_for(int64_t number) {
  constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  return size_value(static_cast<int64_t>((static_cast<uint64_t>(number) + 1) * golden_ratio));
}

Variable current_state() { return scoped_state != nullptr ? *scoped_state : state(); }

/// The forks since the last seed, and a digest of those that led to this process.
std::atomic<uint64_t> forks_since_seed = 0;
uint64_t ancestry = 0;

/// Each child gets a stream of its own, which the seed and the order of the forks determine.
void part_streams(bool is_child) {
  const uint64_t number = ++forks_since_seed;
  if (!is_child) return;
  ancestry = std::hash<std::string>()(text("{} {}", ancestry, number));
  forks_since_seed = 0;
  const NoAutoEvalScope allowed;
  Tensor& value = Variable::Cell::of(state()).value;
  value = value + size_value(static_cast<int64_t>(ancestry));
}

[[maybe_unused]] const bool parts_streams = (ForkGuard::after_each_fork(part_streams), true);

int replica = 0;

/// The words of a user's key, or else the next ones of the current stream. Each `substream` but 0
/// takes them from a place far away from there.
Words key_words(const std::optional<Tensor>& given, std::string_view name, int substream = 0) {
  if (!given) {
    if (is_in_formula) {
      fail<ArgumentError>(
          "{}: a draw in a formula would be the same for every element: draw a tensor outside, and "
          "index it",
          name);
    }
    const Variable stream = current_state();
    const auto lock = lock_until_committed(stream);
    const Tensor current = stream.value();
    stream.assign(current + size_value(1));
    return to_words(substream == 0 ? current : current + size_value(int64_t{substream} << 40));
  }
  if (given->dtype() != DType::UInt32 || rank_of(*given) != 1 ||
      !assume_equal(shape_of(*given)[0], 2)) {
    fail<ArgumentError>("{}: a key is u32[2], not {}", name, type_of(*given));
  }
  return {reindex(*given, {}, {0}), reindex(*given, {}, {1})};
}

int significant_bits(DType dtype) {
  if (is_half(dtype)) return dtype == DType::Float16 ? 11 : 8;
  return dtype == DType::Float32 ? 24 : 53;
}

/// The leading `bits` as a fraction in [0, 1). Signed integers convert to floats fastest.
Tensor fraction(const Words& words, int bits, DType dtype) {
  const Tensor whole = bits < 32 ? cast(words.high >> (32 - bits), DType::Int32)
                                 : cast(to_uint64(words) >> (64 - bits), DType::Int64);
  return cast(whole, dtype) * constant(Scalar::from_real(std::ldexp(1.0, -bits), dtype));
}

/// A fraction that is neither 0 nor 1, so that it has a logarithm which is not 0.
Tensor inner_fraction(const Words& words, DType dtype) {
  const int bits = significant_bits(dtype) - 1;
  return fraction(words, bits, dtype) + constant(Scalar::from_real(std::ldexp(0.5, -bits), dtype));
}

/// The attributes of the "uniform" composite.
struct FractionBits {
  int bits;
};
std::string to_string(const FractionBits& fraction) { return text("{} bits", fraction.bits); }

/// A composite of the key's words and any `parameters`, which a device may be allowed to draw in
/// its own way. The empty derivative keeps it whole in a transform, so that a gradient sees the
/// same numbers as the value.
Tensor draw(std::string name, CompositeAttributes attributes, const Words& key,
            const Tensors& parameters,
            const std::function<Tensor(const Words& key, const Tensors& parameters)>& from_key) {
  const auto definition = [&](const Tensors& all) {
    return Tensors{from_key({all[0], all[1]}, part(all, 2))};
  };
  return composite(std::move(name), std::move(attributes), joined({key.high, key.low}, parameters),
                   definition, {},
                   [](const Backward& backward) { return Tensors(backward.inputs.size()); })[0];
}

/// Box and Muller's method takes two fractions. For float64, each needs a whole block.
Tensor standard_normal(const Shape& shape, const Words& key, DType dtype) {
  const Words words = generate(shape, key);
  const Words others =
      dtype == DType::Float64 ? generate(shape, key, 1) : Words{words.low, words.high};
  const Tensor radius = sqrt(log(inner_fraction(words, dtype)) * -2.0);
  const Tensor angle = inner_fraction(others, dtype) * std::numbers::pi;
  return radius * elementwise(MapOp::Cos, {angle});
}

Tensor has_happened(const Words& words, const Tensor& chance) {
  return less(fraction(words, 24, DType::Float32), chance);
}

/// Any integer, signed or not, modulo 2^64.
Tensor integer_bits(const Operand& value, std::string_view name) {
  const bool is_widest =
      std::holds_alternative<uint64_t>(value.contents()) || result_type({value}) == DType::UInt64;
  return to_tensor(is_widest ? value : as_int64(value, name), DType::UInt64);
}

/// The position of the largest logit after Gumbel noise is added, with the axis kept.
Tensor draw_position(const Tensor& logits, int axis, const Words& key) {
  const Tensor chance = inner_fraction(generate(shape_of(logits), key), logits.dtype());
  return argmax(logits - log(-log(chance)), axis, true);
}

}  // namespace

DType working_type(DType dtype, std::string_view name) {
  if (!is_float(dtype)) refuse_type(name, dtype);
  return arithmetic_type(dtype);
}

Tensor parameter(const Operand& value, DType dtype, const Shape& shape, std::string_view name) {
  return broadcast_operand(to_tensor(value, dtype), shape, name);
}

Tensor key_or_next(const std::optional<Tensor>& key, std::string_view name) {
  const Words words = key_words(key, name);
  return stack({words.high, words.low});
}

void seed(int64_t number) {
  const Variable stream = current_state();
  const auto lock = lock_until_committed(stream);
  stream.assign(state_for(number));
  forks_since_seed = 0;
}

void set_replica(int number) { replica = number; }

Tensor split_stream(const Expr& streams) {
  return cast(to_uint64(generate({streams}, key_words(std::nullopt, "vmap"))), DType::Int64);
}

Variable state() {
  static const Variable place = global_variable(state_for(0));
  return place;
}

Tensor key(const Operand& number) {
  const Tensor whole = integer_bits(number, "key");
  if (rank_of(whole) != 0) fail<ArgumentError>("key: expected one integer, got {}", type_of(whole));
  const Words words = to_words(whole);
  return stack({words.high, words.low});
}

Tensor split(const Tensor& key, const Size& num) {
  const Words words = generate(checked_shape({num}, "split"), key_words(key, "split"));
  return stack({words.high, words.low}, 1);
}

/// The counter lies in the last stream, which no draw and no split uses.
Tensor fold_in(const Tensor& key, const Operand& number) {
  const Tensor whole = integer_bits(number, "fold_in");
  if (rank_of(whole) != 0) {
    fail<ArgumentError>("fold_in: expected one integer, got {}", type_of(whole));
  }
  const Words words = key_words(key, "fold_in");
  const Words counter = to_words(whole);
  return stack(composite(
      "threefry", {}, {words.high, words.low, counter.high ^ 0xC0000000U, counter.low}, threefry));
}

Tensor uniform(const SizeList& shape, const Operand& low, const Operand& high, DType dtype,
               const std::optional<Tensor>& key) {
  const Shape sizes = checked_shape(shape, "uniform");
  const DType wide = working_type(dtype, "uniform");
  const Tensor from = parameter(low, wide, sizes, "uniform");
  const Tensor to = parameter(high, wide, sizes, "uniform");
  const int bits = significant_bits(dtype);
  const Tensor share = draw("uniform", FractionBits{bits}, key_words(key, "uniform"), {},
                            [&](const Words& words, const Tensors&) {
                              return fraction(generate(sizes, words), bits, wide);
                            });
  const Tensor value = cast(from + share * (to - from), dtype);
  // Rounding can reach the upper end, which is not part of the range.
  return where(equal(value, cast(to, dtype)), cast(from, dtype), value);
}

Tensor normal(const SizeList& shape, const Operand& mean, const Operand& deviation, DType dtype,
              const std::optional<Tensor>& key) {
  const Shape sizes = checked_shape(shape, "normal");
  const DType wide = working_type(dtype, "normal");
  const Tensor center = parameter(mean, wide, sizes, "normal");
  const Tensor spread = parameter(deviation, wide, sizes, "normal");
  const Tensor standard =
      draw("normal", {}, key_words(key, "normal"), {},
           [&](const Words& words, const Tensors&) { return standard_normal(sizes, words, wide); });
  return cast(center + standard * spread, dtype);
}

Tensor randint(const SizeList& shape, const Operand& low, const Operand& high, DType dtype,
               const std::optional<Tensor>& key) {
  if (!is_integer(dtype)) refuse_type("randint", dtype);
  const Shape sizes = checked_shape(shape, "randint");
  const std::optional<Expr> first = plain_integer(low);
  const std::optional<Expr> end = plain_integer(high);
  if (first && end && assume_at_least(*first, *end)) {
    fail<ArgumentError>("randint: there is no integer from {} up to {}", *first, *end);
  }
  const int64_t highest =
      dtype == DType::UInt64 ? Interval().high : Scalar::highest(dtype).integer();
  if ((first && !assume_at_least(*first, Scalar::lowest(dtype).integer())) ||
      (end && !assume_at_least(highest, *end - 1))) {
    fail<ArgumentError>("randint: the range does not fit {}", dtype_name(dtype));
  }
  const auto within = [&](const Words& words, const Tensors& bounds) {
    const Tensor from = broadcast_operand(bounds[0], sizes, "randint");
    const Tensor width = broadcast_operand(bounds[1], sizes, "randint") - from;
    const Tensor bits = to_uint64(generate(sizes, words));
    return cast(from + elementwise(MapOp::Remainder, {bits, width}), dtype);
  };
  const Tensors bounds{integer_bits(low, "randint"), integer_bits(high, "randint")};
  for (const Tensor& bound : bounds) broadcast_operand(bound, sizes, "randint");
  const Words words = key_words(key, "randint");
  return first && end ? draw("randint", {}, words, bounds, within) : within(words, bounds);
}

Tensor bernoulli(const SizeList& shape, const Operand& probability,
                 const std::optional<Tensor>& key) {
  const Shape sizes = checked_shape(shape, "bernoulli");
  const Tensor chance = parameter(probability, DType::Float32, sizes, "bernoulli");
  return has_happened(generate(sizes, key_words(key, "bernoulli")), chance);
}

Tensor drop_elements(const Tensor& x, double p, const std::optional<Tensor>& key) {
  const auto definition = [](const Tensors& all) -> Tensors {
    const Tensor is_kept = has_happened(generate(shape_of(all[2]), {all[0], all[1]}), all[3]);
    return {where(is_kept, all[2] * all[4], 0), is_kept};
  };
  const auto derivative = [](const Backward& backward) -> Tensors {
    const Tensor passed = where(backward.results[1], backward.cotangents[0], 0);
    return {{}, {}, passed * backward.inputs[4], {}, {}};
  };
  const Words words = key_words(key, "dropout", replica);
  const Tensor chance = constant(Scalar::from_real(1 - p, DType::Float32));
  const Tensor factor = scalar_like(x, p < 1 ? 1 / (1 - p) : 0);
  return composite("dropout", {}, {words.high, words.low, x, chance, factor}, definition, {},
                   derivative)[0];
}

Tensor permutation(const Operand& x, const std::optional<Tensor>& key) {
  const auto* rows = std::get_if<Tensor>(&x.contents());
  const bool has_rows = rows != nullptr && rank_of(*rows) > 0;
  const Size size =
      has_rows ? rows->size(0) : shape_from_tensor(flatten(as_int64(x, "permutation")))[0];
  const Shape shape = checked_shape({size}, "permutation");
  const Tensor order = argsort(to_uint64(generate(shape, key_words(key, "permutation"))));
  return has_rows ? take(*rows, order, 0) : order;
}

Tensor categorical(const Tensor& logits, int64_t axis, const std::optional<Tensor>& key) {
  const int along = normalize_axis(axis, rank_of(logits), "categorical");
  const Tensor wide = cast(logits, working_type(logits.dtype(), "categorical"));
  return squeeze(draw_position(wide, along, key_words(key, "categorical")), along);
}

ValuesAndIndices top_p_sampling(const Tensor& probabilities, const Operand& p,
                                const std::optional<Tensor>& key) {
  constexpr std::string_view name = "top_p_sampling";
  const int last = normalize_axis(-1, rank_of(probabilities), name);
  const Shape& shape = shape_of(probabilities);
  const DType wide = working_type(probabilities.dtype(), name);
  const Tensor enough = expand_dims(parameter(p, wide, part(shape, 0, last), name), -1);
  const Tensor order = argsort(probabilities, last, true);
  const Tensor sorted = cast(take_along_axis(probabilities, order), wide);
  // The likeliest element always stays, even for a `p` of 0.
  const Tensor mass_before =
      pad_axis(cumulative_sum(sorted, last), last, 1, -1, scalar_like(sorted, -1));
  const Tensor kept = where(less(mass_before, enough), sorted, scalar_like(sorted, 0));
  const Tensor chosen =
      take_along_axis(order, draw_position(log(kept), last, key_words(key, name)));
  return {squeeze(take_along_axis(probabilities, chosen), last), squeeze(chosen, last)};
}

}  // namespace plait::random
