#pragma once

// Strided arrays of any type, which the libraries compute on as packed doubles.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernel_interface.h"
#include "mock.h"

namespace mock {

using Integers = std::vector<int64_t>;
using Values = std::vector<double>;

enum class Type : uint8_t { f16, bf16, f32, f64, i32, i64, boolean };

inline bool is_16_bit(Type type) { return type == Type::f16 || type == Type::bf16; }

inline int64_t bytes_of(Type type) {
  if (type == Type::boolean) return 1;
  return is_16_bit(type) ? 2 : type == Type::f32 || type == Type::i32 ? 4 : 8;
}

inline int64_t product(const Integers& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

inline bool is_aligned(const void* pointer, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

/// Rounds to nearest even, keeping this many bits of a float's mantissa.
inline float keep_bits(float value, int kept) {
  if (std::isnan(value)) return NAN;
  const int dropped = 23 - kept;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t carried = bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return std::bit_cast<float>(carried >> dropped << dropped);
}

inline void round_to_tf32(Values& values) {
  for (double& value : values) value = keep_bits(value, 10);
}

inline double rounded(double value, Type type) {
  switch (type) {
    case Type::f16: return static_cast<Half>(static_cast<float>(value));
    case Type::bf16: return keep_bits(value, 7);
    case Type::f32: return static_cast<float>(value);
    case Type::f64: return value;
    case Type::boolean: return value != 0;
    default: return std::trunc(value);
  }
}

struct Bfloat {
  uint16_t bits;
  explicit Bfloat(double value) : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// Calls the body with the memory as a pointer to its elements.
template <class Body>
void with_elements(Type type, void* memory, const Body& body) {
  switch (type) {
    case Type::f16: return body(static_cast<Half*>(memory));
    case Type::bf16: return body(static_cast<Bfloat*>(memory));
    case Type::f32: return body(static_cast<float*>(memory));
    case Type::f64: return body(static_cast<double*>(memory));
    case Type::i32: return body(static_cast<int32_t*>(memory));
    case Type::i64: return body(static_cast<int64_t*>(memory));
    case Type::boolean: return body(static_cast<uint8_t*>(memory));
  }
}

/// Returns, for each element in row-major order, the sum over the axes of `term(axis, index)`.
template <class Term>
Integers sum_over_axes(const Integers& sizes, const Term& term) {
  Integers sums = {0};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Integers terms(sizes[axis]), longer(sums.size() * sizes[axis]);
    for (int64_t index = 0; index < sizes[axis]; ++index) terms[index] = term(axis, index);
    auto next = longer.begin();
    for (const int64_t outer : sums) {
      for (const int64_t inner : terms) *next++ = outer + inner;
    }
    sums = std::move(longer);
  }
  return sums;
}

struct Array {
  Type type;
  Integers sizes, strides;

  bool operator==(const Array&) const = default;

  int64_t span_bytes() const {
    int64_t last = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    return (last + 1) * bytes_of(type);
  }

  Integers offsets() const {
    return sum_over_axes(sizes, [&](size_t axis, int64_t index) { return index * strides[axis]; });
  }

  Values load(const void* memory) const {
    const Integers places = offsets();
    Values values(places.size());
    with_elements(type, const_cast<void*>(memory), [&](const auto* elements) {
      for (size_t at = 0; at < places.size(); ++at)
        values[at] = static_cast<double>(elements[places[at]]);
    });
    return values;
  }

  void store(void* memory, const Values& values) const {
    const Integers places = offsets();
    with_elements(type, memory, [&]<class Element>(Element* elements) {
      for (size_t at = 0; at < places.size(); ++at) {
        elements[places[at]] = static_cast<Element>(rounded(values[at], type));
      }
    });
  }
};

/// Memory that queued work uses. It may be freed before the work runs, or between a graph's runs.
struct Region {
  const void* start;
  int64_t bytes;
};

inline void require_on_device(const std::vector<Region>& regions, int status) {
  for (const Region& region : regions) {
    require(region.bytes == 0 || on_device(region.start, region.bytes), status,
            "an operand or the workspace is not within an allocation of the device");
  }
}

/// Adds the product of packed row-major matrices to `sums`.
inline void multiply(const double* left, const double* right, double* sums, int64_t rows,
                     int64_t columns, int64_t depth) {
  for (int64_t row = 0; row < rows; ++row, sums += columns) {
    for (int64_t step = 0; step < depth; ++step) {
      const double factor = left[row * depth + step];
      const double* terms = right + step * columns;
      for (int64_t column = 0; column < columns; ++column) sums[column] += factor * terms[column];
    }
  }
}

/// Runs a library's request of the driver, and gives a refusal the library's own status.
template <class Body>
void ask_driver(int status, const Body& body) {
  try {
    require(current_device() >= 0, status, "this thread has no current context");
    body();
  } catch (const Refusal& refusal) {
    throw Refusal{status, refusal.reason};
  }
}

}  // namespace mock
