#pragma once

#include <array>

#include "mock.h"

// Tensors, and their elements.

namespace cann {

using Ints = std::vector<int64_t>;
/// A Number holds every element of every real type exactly.
using Number = long double;

enum Type : int8_t {
  float32 = 0,
  float16 = 1,
  int8 = 2,
  int32 = 3,
  uint8 = 4,
  int16 = 6,
  uint16 = 7,
  uint32 = 8,
  int64 = 9,
  uint64 = 10,
  float64 = 11,
  boolean = 12,
  bfloat16 = 27,
};

/// Returns the bytes of an element, or 0 for a type that the mock does not compute in.
size_t width_of(int type);
bool is_real(int type);
/// Returns a whole number modulo 2^64.
inline uint64_t bits_of(Number whole) {
  return whole < 0 ? static_cast<uint64_t>(static_cast<int64_t>(whole))
                   : static_cast<uint64_t>(whole);
}
Number load(int type, const std::byte* element);
/// Floats round to even, and integers wrap.
void store(int type, std::byte* element, Number value);

int64_t product(const Ints& sizes);

struct Tensor {
  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t count() const { return product(sizes); }
  Range range() const;
  int64_t offset_at(const Ints& position) const;

  int type;
  Ints sizes;
  Ints strides;
  int format;
  /// The device address of the first element.
  uintptr_t address;
};

/// The memory of a tensor, for work that the stream is running.
class Elements {
 public:
  explicit Elements(const Tensor& tensor)
      : tensor_(tensor), width_(width_of(tensor.type)), first_(host_address(tensor.range())) {}

  Number get(int64_t offset) const { return load(tensor_.type, first_ + offset * width_); }
  void set(int64_t offset, Number value) const {
    store(tensor_.type, first_ + offset * width_, value);
  }
  Number get(const Ints& position) const { return get(tensor_.offset_at(position)); }
  void set(const Ints& position, Number value) const { set(tensor_.offset_at(position), value); }

 private:
  const Tensor& tensor_;
  size_t width_;
  std::byte* first_;
};

/// Calls `visit` with each position, in row-major order.
template <class Visit>
void for_each_position(const Ints& sizes, const Visit& visit) {
  Ints position(sizes.size());
  for (int64_t left = product(sizes); left > 0; --left) {
    visit(position);
    for (int64_t axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
      if (++position[axis] < sizes[axis]) break;
      position[axis] = 0;
    }
  }
}

/// Returns all the elements in row-major order, for operators on floats.
std::vector<double> values_of(const Tensor& tensor);
void assign(const Tensor& tensor, const std::vector<double>& values);

}  // namespace cann
