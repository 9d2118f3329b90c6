#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/scalar.h"
#include "base/shape.h"

namespace plait {

/// Every allocation starts on a cache line.
constexpr int64_t buffer_alignment = 64;

constexpr int64_t align_up(int64_t bytes, int64_t alignment = buffer_alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

using Memory = std::shared_ptr<std::byte>;

/// Uninitialised memory, never null. Throws Error if there is not enough.
Memory allocate(int64_t bytes);

class Device;

/// Elements in memory, in row-major order.
struct Array {
  static Array uninitialized(DType dtype, const Sizes& sizes);
  /// `copy_of` and `view_of` check that `bytes` has the size that the type and shape call for.
  static Array copy_of(DType dtype, const Sizes& sizes, std::span<const std::byte> bytes);
  static Array view_of(DType dtype, const Sizes& sizes, std::span<const std::byte> bytes);
  /// Where `view_of` copies misaligned elements, this leaves them in place. Kernels, `at` and
  /// copies can read those. Code that casts `data` to a typed pointer must call `aligned` first.
  static Array unaligned_view_of(DType dtype, const Sizes& sizes, std::span<const std::byte> bytes);

  TensorType type() const { return {dtype, to_shape(sizes)}; }
  int64_t size() const;
  std::byte* data() const { return memory.get(); }
  std::span<const std::byte> bytes() const;
  Scalar at(int64_t position) const { return Scalar::load(dtype, data(), position); }
  /// Gives this array if it lies in `place`, and otherwise a copy.
  Array on(Device* place) const;
  bool is_aligned() const;
  /// Gives this array if its address suits its element type, and otherwise a copy.
  Array aligned() const;

  DType dtype = DType::Float32;
  Sizes sizes;
  Memory memory;
  /// The device that holds the elements, or null for the host. Only the host's can be read here.
  Device* device = nullptr;
};

/// Arrays of fixed sizes in one block, which can lie on huge pages. Those take memory once written.
std::vector<Array> allocate_together(const std::vector<TensorType>& types);

/// Throws for a negative size, a rank past the limit, or an overflow.
int64_t checked_byte_count(DType dtype, const Sizes& sizes);

}  // namespace plait
