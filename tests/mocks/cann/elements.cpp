#include "elements.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

namespace cann {
namespace {

template <class Stored>
Stored read_as(const std::byte* element) {
  Stored value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

/// The two 16-bit floats differ only in how many bits their fractions have.
struct Half {
  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }

  double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7FFF;
    const int exponent = std::max(magnitude >> fraction_bits, 1);
    const int digits = magnitude - ((exponent - 1) << fraction_bits);
    double value = std::ldexp(digits, exponent - bias() - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return bits >= 0x8000 ? -value : value;
  }

  uint16_t encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7FFF : infinity());
    const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + bias(), 1);
    const double digits =
        std::nearbyint(std::ldexp(std::abs(value), bias() + fraction_bits - exponent));
    return sign |
           std::min(((exponent - 1) << fraction_bits) + static_cast<int>(digits), infinity());
  }

  int fraction_bits;
};

constexpr Half ieee_half{10};
constexpr Half brain_half{7};

}  // namespace

size_t width_of(int type) {
  switch (type) {
    case int8:
    case uint8:
    case boolean: return 1;
    case float16:
    case bfloat16:
    case int16:
    case uint16: return 2;
    case float32:
    case int32:
    case uint32: return 4;
    case float64:
    case int64:
    case uint64: return 8;
    default: return 0;
  }
}

bool is_real(int type) {
  return type == float32 || type == float16 || type == bfloat16 || type == float64;
}

Number load(int type, const std::byte* element) {
  switch (type) {
    case float32: return read_as<float>(element);
    case float64: return read_as<double>(element);
    case float16: return ieee_half.decode(read_as<uint16_t>(element));
    case bfloat16: return brain_half.decode(read_as<uint16_t>(element));
    case int8: return read_as<int8_t>(element);
    case int16: return read_as<int16_t>(element);
    case int32: return read_as<int32_t>(element);
    case int64: return read_as<int64_t>(element);
    case uint16: return read_as<uint16_t>(element);
    case uint32: return read_as<uint32_t>(element);
    case uint64: return read_as<uint64_t>(element);
    default: return read_as<uint8_t>(element);
  }
}

void store(int type, std::byte* element, Number value) {
  uint64_t bits = 0;
  switch (type) {
    case float32: bits = std::bit_cast<uint32_t>(static_cast<float>(value)); break;
    case float64: bits = std::bit_cast<uint64_t>(static_cast<double>(value)); break;
    case float16: bits = ieee_half.encode(static_cast<double>(value)); break;
    case bfloat16: bits = brain_half.encode(static_cast<double>(value)); break;
    case boolean: bits = value != 0 ? 1 : 0; break;
    default: bits = bits_of(value);
  }
  std::memcpy(element, &bits, width_of(type));
}

int64_t product(const Ints& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

int64_t Tensor::offset_at(const Ints& position) const {
  return std::inner_product(strides.begin(), strides.end(), position.begin(), int64_t{0});
}

Range Tensor::range() const {
  Ints last = sizes;
  for (int64_t& size : last) --size;
  return {address, (offset_at(last) + 1) * width_of(type)};
}

std::vector<double> values_of(const Tensor& tensor) {
  const Elements elements(tensor);
  std::vector<double> values;
  values.reserve(tensor.count());
  for_each_position(tensor.sizes, [&](const Ints& at) { values.push_back(elements.get(at)); });
  return values;
}

void assign(const Tensor& tensor, const std::vector<double>& values) {
  const Elements elements(tensor);
  auto next = values.begin();
  for_each_position(tensor.sizes, [&](const Ints& at) { elements.set(at, *next++); });
}

}  // namespace cann
