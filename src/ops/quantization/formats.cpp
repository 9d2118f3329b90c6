#include "ops/quantization/formats.h"

#include <cmath>

#include "base/narrow_types.h"
#include "ops/core/core.h"
#include "ops/quantization/bit_fields.h"

namespace plait::ops {

/// Reads [blocks, bytes] into [blocks, items], where an item is a code or a group of codes. A
/// decoder is written for the item at `position`. Each `start` counts bytes within the block.
struct BlockReader {
  BlockReader(const Tensor& blocks, int items)
      : bytes(blocks), shape{shape_of(blocks)[0], items}, position(Expr::index(1, items)) {}

  /// Field `number` of the consecutive ones from `start` on, as int32.
  Tensor field(int start, int bits, const Expr& number) const {
    const Indices at{Expr::index(0, shape[0]), number + start * 8 / bits};
    return cast(read_fields(bytes, bits, shape, at), DType::Int32);
  }

  /// The item's own field.
  Tensor field(const CodeField& place) const {
    const auto [start, bits, run] = place;
    const int per_byte = 8 / bits;
    const Expr byte = floor_divide(position, Expr(run) * per_byte) * run + modulo(position, run);
    return field(start, bits, byte * per_byte + modulo(floor_divide(position, run), per_byte));
  }

  /// The number whose bits lie in `pieces`, lowest first.
  Tensor fields(const std::vector<CodeField>& pieces) const {
    Tensor number = field(pieces[0]);
    for (int n = 1, shift = pieces[0].bits; n < count(pieces); shift += pieces[n++].bits) {
      number = number | (field(pieces[n]) << shift);
    }
    return number;
  }

  /// A float that serves the whole block, as float32.
  Tensor real(int start, DType dtype = DType::Float16) const {
    const int bits = bit_width(dtype);
    const Indices at{Expr::index(0, shape[0]), start * 8 / bits};
    return decode_ieee(cast(read_fields(bytes, bits, {shape[0], 1}, at), DType::UInt32), dtype);
  }

  Tensor bytes;
  Shape shape;
  Expr position;
};

namespace {

using Pieces = std::vector<BitField>;

Pieces q2_k_scale(int group) { return {{group, 0, 4}}; }
Pieces q2_k_minimum(int group) { return {{group, 4, 4}}; }
Pieces q3_k_scale(int group) {
  return {CodeField{96, 4, 8}.of(group), CodeField{104, 2, 4}.of(group)};
}

/// Q4_K and Q5_K have a scale and a minimum of six bits for each of eight groups. Those of the last
/// four take their high bits from the spare ones of the first four.
Pieces six_bit_factor(int group, int which) {
  const int early = 4 + 4 * which + group % 4;
  if (group < 4) return {{early, 0, 4}, {early, 4, 2}};
  return {{8 + group, 4 * which, 4}, {early, 6, 2}};
}
Pieces six_bit_scale(int group) { return six_bit_factor(group, 0); }
Pieces six_bit_minimum(int group) { return six_bit_factor(group, 1); }

Pieces q6_k_scale(int group) { return {{192 + group, 0, 8}}; }
Pieces iq4_xs_scale(int group) { return {CodeField{4, 4}.of(group), CodeField{2, 2}.of(group)}; }

Tensor read_factors(const BlockReader& x, const BlockScale& scale) {
  const auto groups = map_each(sequence(0, static_cast<int>(x.shape[1].offset())), scale.factor);
  Tensor number;
  for (int n = 0, place = 0; n < count(groups[0]); place += groups[0][n++].bits) {
    const auto listed = [&](int BitField::* member) {
      return literal(DType::Int32, {count(groups)},
                     map_each(groups, [&](const Pieces& all) { return Expr(all[n].*member); }));
    };
    const Tensor bytes = cast(take(x.bytes, listed(&BitField::byte), 1), DType::Int32);
    const Tensor piece = (bytes >> listed(&BitField::shift)) & ((1 << groups[0][n].bits) - 1);
    number = n == 0 ? piece : number | (piece << place);
  }
  return cast((number - scale.offset) * scale.sign, DType::Int8);
}

/// A byte is a fraction of 256, and the codes are its leading digits in base 3.
Tensor tq1_0_codes(const BlockReader& x) {
  const auto section = [&](int start, int run, int64_t digits) {
    const Shape shape{x.shape[0], run * digits};
    const Indices at = identity_indices(shape);
    const Tensor fraction = reindex(x.bytes, shape, {at[0], modulo(at[1], run) + start});
    const Tensor powers = literal(DType::UInt8, {5}, {1, 3, 9, 27, 81});
    const Tensor rest = fraction * reindex(powers, shape, {floor_divide(at[1], run)});
    return (cast(rest, DType::Int32) * 3) >> 8;
  };
  return concat({section(0, 32, 5), section(32, 16, 5), section(48, 4, 4)}, 1);
}

/// The code table of the two float4 formats doubles each value, so their scales are halved.
Tensor read_scales(const BlockReader& x, const BlockScale& scale) {
  if (scale.type == DType::Float8E8M0) {
    // The last exponent is not NaN here.
    const Tensor exponent = x.field({scale.start, 8});
    return where(exponent == 255, std::ldexp(1.0, 127), decode_floats(exponent, scale.type) * 0.5);
  }
  if (scale.type == DType::Float8E4M3FN) {
    // Each group has an unsigned one with NaN for 0. The type with the next bias halves it.
    const Tensor code = x.field({scale.start, 8});
    return decode_floats(where(code == 127, 0, code & 127), DType::Float8E4M3FNUZ);
  }
  const Tensor shared = x.real(scale.start, scale.type);
  return scale.factor != nullptr ? shared * read_factors(x, scale) : shared;
}

/// GGUF's other formats index codebooks of thousands of entries, which Plait does not carry.
std::vector<QuantizationFormat> block_formats() {
  using enum DType;
  const std::vector<Expr> nonlinear{-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};
  const std::vector<Expr> float4{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  const BlockScale six_bit_scales{0, Float16, six_bit_scale};
  const BlockScale six_bit_minimums{2, Float16, six_bit_minimum, 0, -1};
  // clang-format off
  return {
    // name    block bytes fields                    scales        group offset minimums table
    {"q1_0",   128,  18, {{2, 1}},                   {0},             0,  0, {}, {-1, 1}},
    {"q2_0",    64,  18, {{2, 2}},                   {0},             0,  1},
    {"q4_0",    32,  18, {{2, 4, 16}},               {0},             0,  8},
    {"q4_1",    32,  20, {{4, 4, 16}},               {0},             0,  0, {2}},
    {"q5_0",    32,  22, {{6, 4, 16}, {2, 1}},       {0},             0, 16},
    {"q5_1",    32,  24, {{8, 4, 16}, {4, 1}},       {0},             0,  0, {2}},
    {"q8_0",    32,  34, {{2, 8}},                   {0},             0,  0, {}, {}, Int8},
    {"q8_1",    32,  36, {{4, 8}},                   {0},             0,  0, {}, {}, Int8},
    {"q2_k",   256,  84, {{16, 2, 32}},              {80, Float16, q2_k_scale},
                                                                     16,  0,
     {82, Float16, q2_k_minimum, 0, -1}},
    {"q3_k",   256, 110, {{32, 2, 32}, {0, 1, 32}},  {108, Float16, q3_k_scale, 32},
                                                                     16,  4},
    {"q4_k",   256, 144, {{16, 4, 32}},              six_bit_scales, 32,  0, six_bit_minimums},
    {"q5_k",   256, 176, {{48, 4, 32}, {16, 1, 32}}, six_bit_scales, 32,  0, six_bit_minimums},
    {"q6_k",   256, 210, {{0, 4, 64}, {128, 2, 32}}, {208, Float16, q6_k_scale},
                                                                     16, 32},
    {"q8_k",   256, 292, {{4, 8}},                   {0, Float32},    0,  0, {}, {}, Int8},
    {"iq4_nl",  32,  18, {{2, 4, 16}},               {0},             0,  0, {}, nonlinear},
    {"iq4_xs", 256, 136, {{8, 4, 16}},               {0, Float16, iq4_xs_scale, 32},
                                                                     32,  0, {}, nonlinear},
    {"tq1_0",  256,  54, {},                         {52},            0,  1, {}, {}, UInt2,
     tq1_0_codes},
    {"tq2_0",  256,  66, {{0, 2, 32}},               {64},            0,  1},
    {"mxfp4",   32,  17, {{1, 4, 16}},               {0, Float8E8M0}, 0,  0, {}, float4},
    {"nvfp4",   64,  36, {{4, 4, 8}},                {0, Float8E4M3FN},
                                                                     16,  0, {}, float4},
  };
  // clang-format on
}

/// The first row that `matches`, or null.
const QuantizationFormat* find_format(
    const std::function<bool(const QuantizationFormat&)>& matches) {
  // The table is never destroyed, since other threads may still be compiling at exit.
  static const auto* const table = [] {
    using enum DType;
    auto* rows = new std::vector(block_formats());
    for (const DType dtype :
         {Int2,           UInt2,      Int4,         UInt4,          Int8,
          UInt8,          Int16,      UInt16,       Int32,          UInt32,
          Float16,        BFloat16,   Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2,
          Float8E5M2FNUZ, Float8E8M0, Float6E2M3,   Float6E3M2,     Float4E2M1}) {
      rows->push_back({.name = dtype_name(dtype), .code_type = dtype});
    }
    return rows;
  }();
  const auto found = std::ranges::find_if(*table, matches);
  return found == table->end() ? nullptr : &*found;
}

}  // namespace

BitField CodeField::of(int position) const {
  const int per_byte = 8 / bits;
  return {start + position / (run * per_byte) * run + position % run,
          position / run % per_byte * bits, bits};
}

const QuantizationFormat& QuantizationFormat::of(DType code_type) {
  const QuantizationFormat* found =
      find_format([&](const auto& row) { return row.block == 0 && row.code_type == code_type; });
  if (found != nullptr) return *found;
  fail<ArgumentError>("{} does not hold quantised values", dtype_name(code_type));
}

const QuantizationFormat& QuantizationFormat::of_float32() {
  static const auto* const row =
      new QuantizationFormat{.name = dtype_name(DType::Float32), .code_type = DType::Float32};
  return *row;
}

const QuantizationFormat& QuantizationFormat::of_integers(int bits, bool is_signed) {
  return of(dtype_from_name(text("{}int{}", is_signed ? "" : "u", bits)));
}

const QuantizationFormat* QuantizationFormat::of_blocks(std::string_view name) {
  return find_format([&](const auto& row) { return row.block > 0 && row.name == name; });
}

int QuantizationFormat::code_bits() const {
  int bits = fields.empty() ? bit_width(code_type) : 0;
  for (const CodeField& field : fields) bits += field.bits;
  return bits;
}

QuantizedParts QuantizedParts::of_blocks(const Tensor& bytes, const QuantizationFormat& format) {
  Shape shape = shape_of(bytes);
  shape.back() = floor_divide(shape.back(), format.block_bytes) * format.block;
  const Expr block_count = floor_divide(element_count(shape), format.block);
  const Tensor blocks = reshape(bytes, {block_count, format.block_bytes});
  const BlockReader elements(blocks, format.block);
  const int group = format.group_size();
  const BlockReader groups(blocks, format.block / group);
  const auto spread = [&](const BlockScale& scale) {
    const Indices at{Expr::index(0, block_count), floor_divide(elements.position, group)};
    const Tensor each = broadcast_to(read_scales(groups, scale), groups.shape);
    return reshape(reindex(each, elements.shape, at), shape);
  };
  const Tensor codes =
      format.codes != nullptr ? format.codes(elements) : elements.fields(format.fields);
  QuantizedParts parts{&format, reshape(cast(codes, unpacked_type(format.code_type)), shape),
                       spread(format.scales)};
  if (format.offset != 0) {
    parts.zero_point = broadcast_to(scalar_like(parts.scale, format.offset), shape);
  }
  if (format.minimums.exists()) parts.minimum = spread(format.minimums);
  return parts;
}

Tensor QuantizedParts::centered() const {
  const std::vector<Expr>& table = format->code_table;
  const Tensor levels =
      table.empty() ? codes : take(literal(DType::Int32, {count(table)}, table), codes, 0);
  const Tensor wide = cast(levels, Node::is_set(scale) ? scale.dtype() : DType::Float32);
  return Node::is_set(zero_point) ? wide - zero_point : wide;
}

Tensor QuantizedParts::values() const {
  const Tensor scaled = Node::is_set(scale) ? centered() * scale : centered();
  return Node::is_set(minimum) ? scaled + minimum : scaled;
}

}  // namespace plait::ops
