#include "base/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/narrow_types.h"
#include "base/text.h"

namespace plait {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are copied by their low bytes");

constexpr double infinity = std::numeric_limits<double>::infinity();

int64_t wrap(int64_t value, DType dtype) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  const int spare = 64 - bit_width(dtype);
  const uint64_t raised = static_cast<uint64_t>(value) << spare;
  return is_signed_integer(dtype) ? static_cast<int64_t>(raised) >> spare
                                  : static_cast<int64_t>(raised >> spare);
}

bool has_fraction(DType dtype) { return is_float(dtype) || is_narrow_float(dtype); }

/// The element is in the low bits, and whatever follows it above them.
int64_t load_packed(const std::byte* elements, int64_t position, int width) {
  const std::byte* first = elements + position * width / 8;
  const int64_t skipped = position * width % 8;
  const int64_t next = skipped + width > 8 ? std::to_integer<int64_t>(first[1]) : 0;
  return (std::to_integer<int64_t>(*first) | next << 8) >> skipped;
}

/// Elements are stored in order, so each clears the rest of its byte, which may be padding.
void store_packed(int64_t bits, std::byte* elements, int64_t position, int width) {
  std::byte* first = elements + position * width / 8;
  const int64_t skipped = position * width % 8;
  const int64_t earlier = skipped > 0 ? std::to_integer<int64_t>(*first) % (1 << skipped) : 0;
  const int64_t both = earlier | (bits & ((1 << width) - 1)) << skipped;
  first[0] = static_cast<std::byte>(both & 255);
  if (skipped + width > 8) first[1] = static_cast<std::byte>(both >> 8);
}

}  // namespace

Scalar Scalar::from_real(double value, DType dtype) {
  if (dtype == DType::Float64) return {dtype, std::bit_cast<int64_t>(value)};
  if (dtype == DType::Float32) return {dtype, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (has_fraction(dtype)) return {dtype, NarrowFormat::of(dtype).encode(value)};
  if (dtype == DType::Bool) return {dtype, value != 0 ? 1 : 0};
  if (is_complex(dtype)) return from_parts(value, 0, dtype);
  if (dtype == DType::String) {
    if (value != 0) fail<ArgumentError>("the number {} cannot stand for a string", value);
    return {dtype, 0};
  }
  if (std::isnan(value)) return {dtype, 0};
  if (value <= lowest(dtype).real()) return lowest(dtype);
  if (value >= highest(dtype).real()) return highest(dtype);
  if (value < 0) return {dtype, static_cast<int64_t>(value)};
  return {dtype, static_cast<int64_t>(static_cast<uint64_t>(value))};
}

Scalar Scalar::from_integer(int64_t value, DType dtype) {
  return Scalar(DType::Int64, value).cast(dtype);
}

Scalar Scalar::from_parts(double real, double imaginary, DType dtype) {
  const DType part = real_type(dtype);
  return {dtype, from_real(real, part).bits_, from_real(imaginary, part).bits_};
}

Scalar Scalar::lowest(DType dtype) {
  if (is_narrow_float(dtype) && !NarrowFormat::of(dtype).has_only_powers()) {
    return from_real(-highest(dtype).real(), dtype);
  }
  if (is_float(dtype)) return {dtype, from_real(-infinity, dtype).bits_ - 1};
  return {dtype, is_signed_integer(dtype) ? -highest(dtype).bits_ - 1 : 0};
}

Scalar Scalar::highest(DType dtype) {
  if (is_narrow_float(dtype)) return {dtype, NarrowFormat::of(dtype).largest_code};
  if (is_float(dtype)) return {dtype, from_real(infinity, dtype).bits_ - 1};
  if (!is_signed_integer(dtype)) return {dtype, wrap(-1, dtype)};
  return {dtype, std::numeric_limits<int64_t>::max() >> (64 - bit_width(dtype))};
}

Scalar Scalar::load(DType dtype, const std::byte* elements, int64_t position) {
  if (is_packed(dtype)) {
    return {dtype, wrap(load_packed(elements, position, bit_width(dtype)), dtype)};
  }
  if (is_complex(dtype)) {
    return {dtype, load(real_type(dtype), elements, 2 * position).bits_,
            load(real_type(dtype), elements, 2 * position + 1).bits_};
  }
  int64_t bits = 0;
  std::memcpy(&bits, elements + position * byte_width(dtype), byte_width(dtype));
  return {dtype, wrap(bits, dtype)};
}

void Scalar::store(std::byte* elements, int64_t position) const {
  if (is_packed(dtype_)) {
    store_packed(bits_, elements, position, bit_width(dtype_));
  } else if (is_complex(dtype_)) {
    Scalar(real_type(dtype_), bits_).store(elements, 2 * position);
    Scalar(real_type(dtype_), imaginary_bits_).store(elements, 2 * position + 1);
  } else {
    std::memcpy(elements + position * byte_width(dtype_), &bits_, byte_width(dtype_));
  }
}

Scalar Scalar::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (is_complex(dtype)) return from_parts(cast(real_type(dtype)).real(), imaginary(), dtype);
  if (dtype == DType::Bool && imaginary() != 0) return {dtype, 1};
  if (has_fraction(real_type(dtype_)) || dtype == DType::String) return from_real(real(), dtype);
  if (!has_fraction(dtype)) return {dtype, wrap(bits_, dtype)};
  if (dtype == DType::Float64 || std::abs(real()) < 0x1p53) return from_real(real(), dtype);
  // Rounding to odd makes the integer fit a double, and leaves what the next rounding goes by.
  constexpr int64_t lost_bits = 0x7ff;
  const int64_t odd = (bits_ | ((bits_ & lost_bits) + lost_bits)) & ~lost_bits;
  return from_real(Scalar(dtype_, odd).real(), dtype);
}

double Scalar::real() const {
  if (is_complex(dtype_)) return Scalar(real_type(dtype_), bits_).real();
  if (dtype_ == DType::Float64) return std::bit_cast<double>(bits_);
  if (dtype_ == DType::Float32) return std::bit_cast<float>(static_cast<uint32_t>(bits_));
  if (has_fraction(dtype_)) return NarrowFormat::of(dtype_).decode(static_cast<int>(bits_));
  if (dtype_ == DType::UInt64) return static_cast<double>(static_cast<uint64_t>(bits_));
  return static_cast<double>(bits_);
}

double Scalar::imaginary() const {
  return is_complex(dtype_) ? Scalar(real_type(dtype_), imaginary_bits_).real() : 0;
}

std::string to_string(const Scalar& scalar) {
  if (is_complex(scalar.dtype())) return text("{}{:+}j", scalar.real(), scalar.imaginary());
  if (has_fraction(scalar.dtype())) return text("{}", scalar.real());
  if (scalar.dtype() == DType::UInt64) {
    return std::to_string(static_cast<uint64_t>(scalar.integer()));
  }
  return std::to_string(scalar.integer());
}

}  // namespace plait
