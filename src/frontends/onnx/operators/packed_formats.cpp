#include <cmath>

#include "base/text.h"
#include "frontends/onnx/element_types.h"
#include "frontends/onnx/operators/conversions.h"
#include "frontends/onnx/operators/quantization.h"
#include "graph/assumptions.h"
#include "ops/core/elementwise.h"
#include "ops/core/views.h"
#include "ops/quantization/bit_fields.h"
#include "ops/quantization/narrow_floats.h"
#include "plait/indexing.h"

// DequantizePacked: the block formats of GGUF files. Each decoder gives [blocks, elements], and is
// written for the element at `position` of a block. Offsets count bytes from the block's start.

namespace plait::onnx {
namespace {

using namespace ops;

struct PackedBlocks {
  /// Field `number` of those that start at `offset`, as int32.
  Tensor field(int offset, int bits, const Expr& number) const {
    const Indices at{Expr::index(0, shape[0]), number + offset * 8 / bits};
    return cast(read_fields(bytes, bits, shape, at), DType::Int32);
  }

  /// The same, where the lowest fields of `run` bytes come first, then their next ones, and so on.
  Tensor plane(int offset, int bits, int run, const Expr& number) const {
    const int per_byte = 8 / bits;
    const Expr byte = floor_divide(number, Expr(run) * per_byte) * run + modulo(number, run);
    return field(offset, bits, byte * per_byte + modulo(floor_divide(number, run), per_byte));
  }
  Tensor plane(int offset, int bits, int run) const { return plane(offset, bits, run, position); }

  Tensor signed_byte(int offset, const Expr& number) const {
    return cast(field(offset, 8, number), DType::Int8);
  }

  /// A number that serves the whole block, as float32.
  Tensor real_at(int offset, DType dtype = DType::Float16) const {
    const int bits = bit_width(dtype);
    const Tensor word =
        read_fields(bytes, bits, {shape[0], 1}, {Expr::index(0, shape[0]), offset * 8 / bits});
    const Tensor exact = cast(word, bits == 16 ? DType::UInt16 : DType::UInt32);
    return cast(reinterpret_bits(exact, dtype), DType::Float32);
  }

  /// Which run of `length` elements the position is in.
  Expr group(int length) const { return floor_divide(position, length); }

  Tensor bytes;
  Shape shape;
  Expr position;
};

Tensor look_up_level(std::vector<Expr> levels, const Tensor& codes) {
  const Sizes sizes{count(levels)};
  return take(literal(DType::Int32, sizes, std::move(levels)), codes, 0);
}

Tensor nonlinear_level(const Tensor& codes) {
  return look_up_level({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                       codes);
}

/// Twice the value of a float4, and 0 for -0.
Tensor doubled_float4(const Tensor& codes) {
  return decode_floats(codes, DType::Float4E2M1) * 2 + 0.0;
}

/// 32 high bits, and then the low ones.
Tensor five_bit_codes(const PackedBlocks& block, int offset) {
  return block.plane(offset + 4, 4, 16) | (block.field(offset, 1, block.position) << 4);
}

Tensor decode_q2_k(const PackedBlocks& block) {
  const Tensor factors = block.field(0, 8, block.group(16));
  return block.real_at(80) * (factors & 15) * block.plane(16, 2, 32) -
         block.real_at(82) * (factors >> 4);
}

Tensor decode_q3_k(const PackedBlocks& block) {
  const Expr group = block.group(16);
  const Tensor factor = block.plane(96, 4, 8, group) | (block.plane(104, 2, 4, group) << 4);
  const Tensor codes = block.plane(32, 2, 32) | (block.plane(0, 1, 32) << 2);
  return block.real_at(108) * (factor - 32) * (codes - 4);
}

/// Q4_K and Q5_K have a scale and a minimum of six bits for each of eight groups. Those of the last
/// four take their high bits from the spare ones of the first four.
Tensor with_six_bit_factors(const PackedBlocks& block, const Tensor& codes) {
  const Expr column = modulo(block.group(32), 4);
  const Tensor is_early = iota(block.shape, block.position) < 128;
  const auto factor = [&](int which) {
    const Tensor early = block.field(4 + 4 * which, 8, column);
    return where(is_early, early & 63, block.field(12, 4, column * 2 + which) | (early >> 6 << 4));
  };
  return block.real_at(0) * factor(0) * codes - block.real_at(2) * factor(1);
}

Tensor decode_q6_k(const PackedBlocks& block) {
  const Tensor codes = block.plane(0, 4, 64) | (block.plane(128, 2, 32) << 4);
  return block.real_at(208) * block.signed_byte(192, block.group(16)) * (codes - 32);
}

Tensor decode_iq4_xs(const PackedBlocks& block) {
  const Expr group = block.group(32);
  const Tensor factor = block.field(4, 4, group) | (block.field(2, 2, group) << 4);
  return block.real_at(0) * (factor - 32) * nonlinear_level(block.plane(8, 4, 16));
}

/// A byte is a fraction of 256, and the codes are its leading digits in base 3.
Tensor decode_tq1_0(const PackedBlocks& block) {
  const auto section = [&](int offset, int run, int64_t digits) {
    const Shape shape{block.shape[0], run * digits};
    const Indices at = identity_indices(shape);
    const Tensor fraction = reindex(block.bytes, shape, {at[0], modulo(at[1], run) + offset});
    const Tensor powers = literal(DType::UInt8, {5}, {1, 3, 9, 27, 81});
    const Tensor rest = fraction * reindex(powers, shape, {floor_divide(at[1], run)});
    return (cast(rest, DType::Int32) * 3) >> 8;
  };
  const Tensor codes = concat({section(0, 32, 5), section(32, 16, 5), section(48, 4, 4)}, 1);
  return block.real_at(52) * (codes - 1);
}

/// The last exponent is a number here, and not NaN.
Tensor decode_mxfp4(const PackedBlocks& block) {
  const Tensor exponent = block.field(0, 8, 0);
  const Tensor halved = where(exponent == 255, std::ldexp(1.0, 127),
                              decode_floats(exponent, DType::Float8E8M0) * 0.5);
  return halved * doubled_float4(block.plane(1, 4, 16));
}

/// The scale is an unsigned float8 with NaN for 0. The type with the next bias halves it.
Tensor decode_nvfp4(const PackedBlocks& block) {
  const Tensor code = block.field(0, 8, block.group(16));
  const Tensor halved = decode_floats(where(code == 127, 0, code & 127), DType::Float8E4M3FNUZ);
  return halved * doubled_float4(block.plane(4, 4, 8));
}

struct PackedFormat {
  int elements;
  int bytes;
  Tensor (*decode)(const PackedBlocks& block);
};

/// The other formats index codebooks of thousands of entries, which Plait does not carry.
const std::map<std::string, PackedFormat>& packed_formats() {
  using Blocks = const PackedBlocks&;
  // clang-format off
  static const std::map<std::string, PackedFormat> formats{
      {"gguf:q1_0", {128, 18, [](Blocks x) { return x.real_at(0) * (x.plane(2, 1, 1) * 2 - 1); }}},
      {"gguf:q2_0", {64, 18, [](Blocks x) { return x.real_at(0) * (x.plane(2, 2, 1) - 1); }}},
      {"gguf:q4_0", {32, 18, [](Blocks x) { return x.real_at(0) * (x.plane(2, 4, 16) - 8); }}},
      {"gguf:q4_1", {32, 20, [](Blocks x) {
         return x.real_at(0) * x.plane(4, 4, 16) + x.real_at(2); }}},
      {"gguf:q5_0", {32, 22, [](Blocks x) { return x.real_at(0) * (five_bit_codes(x, 2) - 16); }}},
      {"gguf:q5_1", {32, 24, [](Blocks x) {
         return x.real_at(0) * five_bit_codes(x, 4) + x.real_at(2); }}},
      {"gguf:q8_0", {32, 34, [](Blocks x) { return x.real_at(0) * x.signed_byte(2, x.position); }}},
      {"gguf:q8_1", {32, 36, [](Blocks x) { return x.real_at(0) * x.signed_byte(4, x.position); }}},
      {"gguf:q2_k", {256, 84, decode_q2_k}},
      {"gguf:q3_k", {256, 110, decode_q3_k}},
      {"gguf:q4_k", {256, 144, [](Blocks x) {
         return with_six_bit_factors(x, x.plane(16, 4, 32)); }}},
      {"gguf:q5_k", {256, 176, [](Blocks x) {
         return with_six_bit_factors(x, x.plane(48, 4, 32) | (x.plane(16, 1, 32) << 4)); }}},
      {"gguf:q6_k", {256, 210, decode_q6_k}},
      {"gguf:q8_k", {256, 292, [](Blocks x) {
         return x.real_at(0, DType::Float32) * x.signed_byte(4, x.position); }}},
      {"gguf:iq4_nl", {32, 18, [](Blocks x) {
         return x.real_at(0) * nonlinear_level(x.plane(2, 4, 16)); }}},
      {"gguf:iq4_xs", {256, 136, decode_iq4_xs}},
      {"gguf:tq1_0", {256, 54, decode_tq1_0}},
      {"gguf:tq2_0", {256, 66, [](Blocks x) { return x.real_at(64) * (x.plane(0, 2, 32) - 1); }}},
      {"gguf:mxfp4", {32, 17, decode_mxfp4}},
      {"gguf:nvfp4", {64, 36, decode_nvfp4}},
  };
  // clang-format on
  return formats;
}

}  // namespace

Results translate_dequantize_packed(Call& call) {
  const auto name = call.required<std::string>("format");
  const auto found = packed_formats().find(name);
  if (found == packed_formats().end()) {
    fail<UnsupportedError>("the format {} is not supported", quote(name));
  }
  const PackedFormat& format = found->second;
  const DType dtype = element_type(call.integer("output_dtype", 1));
  if (!is_float(dtype)) fail<ArgumentError>("the result cannot be {}", dtype_name(dtype));
  const auto sizes = call.required<Sizes>("shape");
  const int64_t block_count = checked_byte_count(DType::UInt8, sizes) / format.elements;
  if (sizes.empty() || sizes.back() % format.elements != 0) {
    fail<ArgumentError>("the rows of [{}] are no whole blocks of {}", join(sizes), format.elements);
  }
  const Tensor& x = call.input(0);
  if (x.dtype() != DType::UInt8 || rank_of(x) != 1 ||
      !assume_equal(shape_of(x)[0], block_count * format.bytes)) {
    fail<ArgumentError>("expected u8[{}], got {}", block_count * format.bytes, type_of(x));
  }
  const Tensor bytes = reshape(x, {block_count, format.bytes});
  const Tensor values =
      format.decode({bytes, {block_count, format.elements}, Expr::index(1, format.elements)});
  return cast(reshape(values, to_shape(sizes)), dtype);
}

}  // namespace plait::onnx
