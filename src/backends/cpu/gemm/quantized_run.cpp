#include "backends/cpu/gemm/quantized_run.h"

#include <bit>

#include "kernel/elements.h"

// With activations a = s * q, and weights (level - z) * d + m, a group adds
//
//   d * (s * sum(level * q) - z * s * sum(q))  +  m * s * sum(q)
//
// Where z is the same for all weights, and there is no m, a record holds -z * s * sum(q). Otherwise
// it holds s * sum(q), and -z * d becomes part of the minimum. A dot product of four takes a sum to
// start from at no cost, so for that it holds the integer -z * sum(q), and nothing cancels in
// floats.

namespace plait::cpu {

using namespace kernel;

namespace {

constexpr int largest_activation = 127;
/// Adding this rounds a small float to an integer, which is then in its low bits.
constexpr double rounding_shift = 0x1.8p23;

/// A constant vector of bytes that repeats the 16 of `table`, each plus `bias`.
Value table_vector(Builder& builder, const std::vector<Expr>& table, int bias, int lanes) {
  std::array<uint64_t, 2> halves{};
  for (int n = 0; n < count(table); ++n) {
    halves[n / 8] |= uint64_t{static_cast<uint8_t>(table[n].offset() + bias)} << (n % 8 * 8);
  }
  const Value is_low = equal(builder.pure(Opcode::LaneNumbers, {DType::Int64, lanes / 8}) & 1, 0);
  return bitcast(select(is_low, builder.integer(std::bit_cast<int64_t>(halves[0])),
                        builder.integer(std::bit_cast<int64_t>(halves[1]))),
                 DType::UInt8);
}

Value add_dot_product(Value sums, Value left, Value right) {
  return sums.builder->pure(Opcode::DotProduct, sums.type(), {sums, left, right});
}

}  // namespace

QuantizedRun::QuantizedRun(Evaluator& evaluator, const Target& target,
                           const ops::QuantizationFormat& format, const ops::PackedParts& parts,
                           Value records)
    : evaluator_(evaluator),
      builder_(*records.builder),
      target_(target),
      format_(format),
      parts_(parts),
      records_(records),
      has_minimums_(format.minimums.exists() || format.has_zero_points),
      starts_from_total_(!has_minimums_ && target.dot_product_type != DType::Int16),
      groups_(std::max(ops::run_length / format.group_size(), 1)) {
  int lowest = format.code_type == DType::Int8 ? -128 : 0;
  int highest = lowest + (1 << format.code_bits()) - 1;
  if (!format.code_table.empty()) {
    lowest = static_cast<int>(std::ranges::min(format.code_table).offset());
    highest = static_cast<int>(std::ranges::max(format.code_table).offset());
  }
  // Only VNNI takes unsigned levels past 127. Pairs of their products would saturate int16.
  if (highest - lowest > 127 && target.dot_product_type != DType::UInt8) return;
  bias_ = -lowest;
  largest_level_ = highest - lowest;
}

Address QuantizedRun::in_record(Value record, int byte, DType dtype) const {
  const Value start = builder_.pure(Opcode::PointerAdd, {DType::UInt8}, {records_, record});
  return {start, builder_.integer(byte / byte_width(dtype))};
}

void QuantizedRun::write_record(Value activations, Value record) const {
  // As integers, the magnitudes are in order with NaN last, so a NaN reaches the scale.
  const Value magnitudes = bitcast(unary(Opcode::Abs, activations), DType::Int32);
  const Value largest = bitcast(
      fold_lanes(magnitudes, [](Value x, Value y) { return at_least(x, y); }), DType::Float32);
  const Value range = at_least(largest, 0x1p-119);
  const Value scale = select(equal(largest, 0), largest, range * (1.0 / largest_activation));
  const Value shifted = multiply_add(activations, like(range, largest_activation) / range,
                                     like(range, rounding_shift));
  const Value codes = (bitcast(shifted, DType::Int32) << 24) >> 24;
  builder_.store(in_record(record, 0, DType::Int8), convert(codes, DType::Int8));
  builder_.store(in_record(record, ops::run_length, DType::Float32), scale);
  const int factor = has_minimums_ ? 1 : -(format_.offset + bias_);
  for (int group = 0; group < groups_ && factor != 0; ++group) {
    const int length = ops::run_length / groups_;
    const Value own =
        builder_.pure(Opcode::Lanes, {DType::Int32, length}, {codes}, int64_t{group} * length);
    const Value total = fold_lanes(own, [](Value x, Value y) { return x + y; }) * factor;
    builder_.store(in_record(record, ops::run_length + 4 + 4 * group, DType::Float32),
                   starts_from_total_ ? total : convert(total, DType::Float32) * scale);
  }
}

Value QuantizedRun::item(ops::PackedPart part, const RunPlace& place, Value number) const {
  const DType dtype = parts_[part].dtype();
  const Value offset =
      (place.panel * shape_of(parts_[part])[2].offset() + number) * ops::panel_rows;
  const Address address{evaluator_.pointer(parts_[part]), offset + place.first_lane};
  return from_memory(builder_.load({memory_type(dtype), place.lanes}, address), dtype);
}

/// Gives four bytes for each lane.
Value QuantizedRun::levels(const RunPlace& place, int quad) const {
  Value codes;
  for (int n = 0, low = 0; n < count(format_.fields); low += format_.fields[n++].bits) {
    const int bits = format_.fields[n].bits;
    const auto [number, shift] = ops::place_of_quad(format_, n, quad);
    Value field = item(ops::Codes, place, place.run * format_.code_bits() + number);
    if (shift != low) field = shift > low ? field >> (shift - low) : field << (low - shift);
    if (bits < 8) field = field & (0x01010101U * ((1U << bits) - 1) << low);
    codes = n == 0 ? field : codes | field;
  }
  const Value bytes = bitcast(codes, DType::UInt8);
  if (format_.code_table.empty()) return bias_ == 0 ? bytes : bytes ^ bias_;
  const Value table = table_vector(builder_, format_.code_table, bias_, bytes.lanes());
  return builder_.pure(Opcode::Lookup, bytes.type(), {table, bytes});
}

/// Gives the scale, the minimum or the zero point of one of the run's groups.
Value QuantizedRun::scale(ops::PackedPart shared, const RunPlace& place, int group) const {
  const int runs_per_block = format_.block / ops::run_length;
  const Value block = runs_per_block == 1
                          ? place.run
                          : place.run >> std::countr_zero(static_cast<unsigned>(runs_per_block));
  const Value number = convert(item(shared, place, block), DType::Float32);
  const ops::BlockScale& layout = shared == ops::Minimums ? format_.minimums : format_.scales;
  if (layout.factor == nullptr) return number;
  const auto factors = static_cast<ops::PackedPart>(shared + 1);
  if (ops::factors_per_item(layout) == 1) {
    return number * convert(item(factors, place, place.run * groups_ + group), DType::Float32);
  }
  const Value both = convert(item(factors, place, place.run), DType::Int32);
  return number * layout.sign * convert(both >> (4 * group) & 15, DType::Float32);
}

Value QuantizedRun::minimum(const RunPlace& place, int group, Value scale) const {
  if (!format_.has_zero_points) return this->scale(ops::Minimums, place, group);
  return (this->scale(ops::ZeroPoints, place, group) + bias_) * -scale;
}

/// Gives the integer sums of two rows. Two quads of one lane are a row of a small matrix, so the
/// even lanes and the odd ones are multiplied apart.
Values QuantizedRun::multiply_matrices(const Values& levels, int first_quad,
                                       const Values& records) const {
  const int lanes = levels[0].lanes() / 4;
  const auto interleave = [&](const Values& pair, int run) {
    return builder_.pure(Opcode::Interleave, pair[0].type(), pair, run);
  };
  Values sums(2, builder_.splat(0, {DType::Int32, lanes}));
  for (int quad = 0; quad < count(levels); quad += 2) {
    const Values weights{bitcast(levels[quad], DType::Int32),
                         bitcast(levels[quad + 1], DType::Int32)};
    const Values rows = map_each(records, [&](Value record) {
      const Address place = in_record(record, 4 * (first_quad + quad), DType::Int64);
      return broadcast(builder_.reload({DType::Int64}, place), lanes / 2);
    });
    for (int odd = 0; odd < 2; ++odd) {
      sums[odd] = builder_.pure(Opcode::MatrixProduct, sums[odd].type(),
                                {sums[odd], bitcast(interleave(weights, 1 - 2 * odd), DType::Int8),
                                 bitcast(interleave(rows, 1), DType::Int8)});
    }
  }
  return {interleave(sums, 1), interleave(sums, -1)};
}

Value QuantizedRun::dot(const Values& levels, const Values& activations, Value sums) const {
  const int lanes = levels[0].lanes() / 4;
  if (target_.dot_product_type != DType::Int16) {
    for (int n = 0; n < count(levels); ++n) {
      sums = add_dot_product(sums, bitcast(levels[n], target_.dot_product_type), activations[n]);
    }
    return sums;
  }
  // Without a dot product of four, pairs are summed in int16 for as long as that cannot overflow.
  const int together = largest_level_ == 0 ? 1 : 32767 / (2 * largest_activation * largest_level_);
  const Value ones = builder_.splat(1, {DType::Int16, 2 * lanes});
  for (int first = 0; first < count(levels); first += together) {
    Value pairs = builder_.splat(0, ones.type());
    for (int n = first; n < std::min(first + together, count(levels)); ++n) {
      if (largest_level_ > 0) {
        pairs = add_dot_product(pairs, levels[n], activations[n]);
        continue;
      }
      // The instruction wants one side unsigned, so a level hands its sign to the activation.
      const Value level = bitcast(levels[n], DType::Int8);
      pairs = add_dot_product(pairs, bitcast(unary(Opcode::Abs, level), DType::UInt8),
                              binary(Opcode::ApplySign, activations[n], level));
    }
    sums = add_dot_product(sums, pairs, ones);
  }
  return sums;
}

RunMultiplier QuantizedRun::load(const RunPlace& place) const {
  const Values all =
      map_each(sequence(0, ops::quads_per_run), [&](int quad) { return levels(place, quad); });
  const Values scales =
      map_each(sequence(0, groups_), [&](int n) { return scale(ops::Scales, place, n); });
  const Values minimums = map_each(sequence(0, has_minimums_ ? groups_ : 0),
                                   [&](int n) { return minimum(place, n, scales[n]); });
  return [=, this, lanes = place.lanes](Values sums, const Values& records) {
    const auto read = [&](Value record, int byte, DType dtype) {
      return broadcast(builder_.reload({dtype}, in_record(record, byte, dtype)), lanes);
    };
    const int quads = ops::quads_per_run / groups_;
    for (int group = 0; group < groups_; ++group) {
      const Values own = part(all, group * quads, (group + 1) * quads);
      const auto start_of = [&](Value record) {
        return starts_from_total_ && format_.offset + bias_ != 0
                   ? read(record, ops::run_length + 4 + 4 * group, DType::Int32)
                   : builder_.splat(0, {DType::Int32, lanes});
      };
      const auto dot_row = [&](Value record) {
        return dot(own,
                   map_each(sequence(group * quads, (group + 1) * quads),
                            [&](int n) {
                              return bitcast(read(record, 4 * n, DType::Int32), DType::Int8);
                            }),
                   start_of(record));
      };
      Values integers;
      while (target_.has_matrix_product && count(integers) + 2 <= count(records)) {
        const Values pair = part(records, count(integers), count(integers) + 2);
        const Values both = multiply_matrices(own, group * quads, pair);
        for (int n = 0; n < 2; ++n) integers.push_back(both[n] + start_of(pair[n]));
      }
      integers = joined(integers, map_each(part(records, count(integers)), dot_row));
      for (int row = 0; row < count(records); ++row) {
        const Value products = convert(integers[row], DType::Float32);
        const Value scale = read(records[row], ops::run_length, DType::Float32);
        const auto total = [&] {
          return read(records[row], ops::run_length + 4 + 4 * group, DType::Float32);
        };
        const bool is_centered = has_minimums_ || starts_from_total_ || format_.offset + bias_ == 0;
        const Value term = is_centered ? products * scale : multiply_add(products, scale, total());
        sums[row] = multiply_add(term, scales[group], sums[row]);
        if (has_minimums_) sums[row] = multiply_add(total(), minimums[group], sums[row]);
      }
    }
    return sums;
  };
}

}  // namespace plait::cpu
