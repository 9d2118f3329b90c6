#include <bit>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "ops/quantization/packed_matrix.h"

// Rounds floats to the block formats that have one scale for 32 codes. The blocks are those that
// GGUF's own tools make, so a model gives the same results whichever quantised it.

namespace plait {

using namespace ops;

namespace {

using Run = std::array<float, run_length>;

/// Consecutive codes whose bits from `low` on go to the same field of consecutive bytes.
struct Stretch {
  int first;
  int length;
  int low;
  BitField place;
};

/// Unlike Scalar's conversion, this one can be vectorised.
float from_float16(uint32_t bits) {
  const uint32_t code = bits & 0x7FFF;
  const uint32_t normal = (code << 13) + (code >= 0x7C00 ? 0x70000000 : 0x38000000);
  const float magnitude =
      code < 0x400 ? static_cast<float>(code) * 0x1p-24F : std::bit_cast<float>(normal);
  return std::copysign(magnitude, std::bit_cast<float>(bits << 16));
}

/// As integers, the magnitudes are in order with NaN last, and the compiler can vectorise their
/// loop.
float largest_magnitude(const Run& values) {
  int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

class BlockQuantizer {
 public:
  BlockQuantizer(const QuantizationFormat& format, StoredArray source)
      : format_(format), source_(std::move(source)) {
    for (int n = 0, low = 0; n < count(format.fields); low += format.fields[n++].bits) {
      for (int code = 0; code < run_length; ++code) {
        const BitField place = format.fields[n].of(code);
        if (code > 0 && stretches_.back().place.shift == place.shift &&
            stretches_.back().place.byte + stretches_.back().length == place.byte) {
          ++stretches_.back().length;
        } else {
          stretches_.push_back({code, 1, low, place});
        }
      }
    }
  }

  void operator()(int64_t first_row, std::span<std::byte> rows) const {
    std::ranges::fill(rows, std::byte{0});
    const int64_t blocks = std::ssize(rows) / format_.block_bytes;
    const Array floats = Array::uninitialized(source_.dtype, {blocks, run_length});
    source_.read(first_row * source_.sizes.back() * byte_width(floats.dtype),
                 {floats.data(), floats.bytes().size()});
    for (int64_t block = 0; block < blocks; ++block) {
      quantize_block(read_run(floats, block * run_length), &rows[block * format_.block_bytes]);
    }
  }

 private:
  static Run read_run(const Array& floats, int64_t position) {
    Run values;
    if (floats.dtype == DType::Float32) {
      std::memcpy(values.data(), floats.data() + position * sizeof(float), sizeof(values));
      return values;
    }
    std::array<uint16_t, run_length> halves;
    std::memcpy(halves.data(), floats.data() + position * sizeof(uint16_t), sizeof(halves));
    if (floats.dtype == DType::BFloat16) {
      for (int n = 0; n < run_length; ++n)
        values[n] = std::bit_cast<float>(uint32_t{halves[n]} << 16);
      return values;
    }
    for (int n = 0; n < run_length; ++n) values[n] = from_float16(halves[n]);
    return values;
  }

  [[noreturn]] void refuse() const {
    fail<ArgumentError>(
        "{} cannot hold weights that are not finite, or whose scale is too large for float16",
        format_.name);
  }

  void store_half(float value, std::byte* place) const {
    constexpr float rounds_to_infinity = 65520;
    if (std::abs(value) >= rounds_to_infinity) refuse();
    Scalar::from_real(value, DType::Float16).store(place, 0);
  }

  void quantize_block(const Run& values, std::byte* block) const {
    const float largest = largest_magnitude(values);
    if (!std::isfinite(largest)) refuse();
    const auto top = static_cast<float>((1 << format_.code_bits()) - 1);
    const bool is_signed = format_.code_type == DType::Int8;
    float scale = largest / 127;
    float base = 0;
    if (format_.minimums.exists()) {
      base = std::ranges::min(values);
      scale = (std::ranges::max(values) - base) / top;
      store_half(base, block + format_.minimums.start);
    } else if (!is_signed) {
      // The extreme value gets the code 0, whose level is the largest.
      const auto extreme = std::ranges::find(values, largest, [](float x) { return std::abs(x); });
      scale = (largest == 0 ? 0 : *extreme) / static_cast<float>(-format_.offset);
    }
    store_half(scale, block + format_.scales.start);
    const float inverse = std::isnormal(scale) ? 1 / scale : 0;
    // Adding the float just below a half rounds halves away from zero, and nothing else up.
    const float half = is_signed ? 0x1.fffffep-2F : static_cast<float>(format_.offset) + 0.5F;
    std::array<uint8_t, run_length> codes;
    for (int n = 0; n < run_length; ++n) {
      const float level = (values[n] - base) * inverse;
      const float rounded = level + std::copysign(half, is_signed ? level : 1);
      codes[n] = static_cast<uint8_t>(static_cast<int>(rounded < top ? rounded : top));
    }
    for (const auto [first, length, low, place] : stretches_) {
      const int mask = (1 << place.bits) - 1;
      for (int n = 0; n < length; ++n) {
        block[place.byte + n] |=
            static_cast<std::byte>((codes[first + n] >> low & mask) << place.shift);
      }
    }
  }

  const QuantizationFormat& format_;
  StoredArray source_;
  std::vector<Stretch> stretches_;
};

}  // namespace

MatrixSource ops::source_of_floats(const StoredArray& matrix, const QuantizationFormat* format) {
  const auto& [dtype, sizes, read] = matrix;
  if (!is_float(dtype) || dtype == DType::Float64) {
    fail<ArgumentError>("only float32, float16 and bfloat16 can be packed, not {}",
                        TensorType{dtype, to_shape(sizes)});
  }
  if (format != nullptr) return {format, sizes, BlockQuantizer(*format, matrix)};
  format = is_half(dtype) ? &QuantizationFormat::of(dtype) : &QuantizationFormat::of_float32();
  return {format, sizes, [matrix](int64_t first_row, std::span<std::byte> rows) {
            matrix.read(first_row * matrix.sizes.back() * byte_width(matrix.dtype), rows);
          }};
}

}  // namespace plait
