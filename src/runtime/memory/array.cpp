#include "runtime/memory/array.h"

#include <utility>

#include "base/containers.h"
#include "base/narrow_types.h"
#include "base/terms.h"
#include "base/text.h"
#include "platform/pages.h"
#include "runtime/memory/accounting.h"

namespace plait {
namespace {

/// From this size on, memory comes straight from the system, and so goes back when it is freed.
constexpr int64_t mapped_bytes = int64_t{256} << 10;
/// More than any address space holds, and far enough from overflow to add padding to.
constexpr int64_t impossible_bytes = int64_t{1} << 56;

[[noreturn]] void out_of_memory(int64_t bytes) {
  fail<Error>("out of memory: cannot allocate {}", describe_bytes(static_cast<double>(bytes)));
}

Memory counted_pages(int64_t bytes) {
  claim_bytes(bytes);
  if (Memory pages = map_pages(bytes, return_bytes)) return pages;
  return_bytes(bytes);
  out_of_memory(bytes);
}

/// Counts `bytes` for as long as its one block lives.
template <class Value>
struct CountingAllocator {
  using value_type = Value;

  explicit CountingAllocator(int64_t counted) : bytes(counted) {}
  template <class Other>
  CountingAllocator(const CountingAllocator<Other>& other)  // NOLINT(google-explicit-constructor)
      : bytes(other.bytes) {}

  Value* allocate(size_t size) const {
    claim_bytes(bytes);
    void* block = operator new(size * sizeof(Value), std::nothrow);
    if (block != nullptr) return static_cast<Value*>(block);
    return_bytes(bytes);
    out_of_memory(bytes);
  }

  void deallocate(Value* block, size_t /*size*/) const {
    return_bytes(bytes);
    operator delete(block);
  }

  bool operator==(const CountingAllocator&) const = default;

  int64_t bytes;
};

void check_byte_count(DType dtype, const Sizes& sizes, size_t given) {
  const int64_t needed = checked_byte_count(dtype, sizes);
  if (needed != static_cast<int64_t>(given)) {
    fail<ArgumentError>("{}[{}] takes {} bytes, but {} came", dtype, join(sizes), needed, given);
  }
}

}  // namespace

Memory allocate(int64_t bytes) {
  if (bytes < 0 || bytes >= impossible_bytes) out_of_memory(bytes);
  if (bytes >= mapped_bytes) return counted_pages(bytes);
  // Aligning by hand is several times as fast as the C library's way, and saves a second block for
  // the count of references.
  const int64_t room = align_up(std::max<int64_t>(bytes, 1));
  size_t space = room + buffer_alignment;
  const auto block =
      std::allocate_shared_for_overwrite<std::byte[]>(CountingAllocator<std::byte>(bytes), space);
  void* start = block.get();
  return {block, static_cast<std::byte*>(std::align(buffer_alignment, room, start, space))};
}

std::vector<Array> allocate_together(const std::vector<TensorType>& types) {
  const auto room = [](const TensorType& type) {
    return align_up(checked_byte_count(type.dtype, evaluate(type.shape, {})) + 1);
  };
  int64_t total = 0;
  for (const TensorType& type : types) total = checked_add(total, room(type));
  const Memory block = allocate(total);
  std::byte* next = block.get();
  return map_each(types, [&](const TensorType& type) {
    const Memory memory(block, std::exchange(next, next + room(type)));
    return Array{type.dtype, evaluate(type.shape, {}), memory};
  });
}

int64_t checked_byte_count(DType dtype, const Sizes& sizes) {
  check_rank(sizes.size());
  int64_t bytes = byte_width(dtype);
  for (const int64_t size : sizes) {
    if (size < 0) fail<ArgumentError>("the shape [{}] has a negative size", join(sizes));
    // An empty axis does not excuse the others: strides are products of them too.
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes >= impossible_bytes) {
      fail<ArgumentError>("the size of {}[{}] overflows the address space", dtype, join(sizes));
    }
  }
  if (contains(sizes, 0)) return 0;
  return is_packed(dtype) ? (bytes * bit_width(dtype) + 7) / 8 : bytes;
}

Array Array::uninitialized(DType dtype, const Sizes& sizes) {
  return {dtype, sizes, allocate(checked_byte_count(dtype, sizes))};
}

Array Array::copy_of(DType dtype, const Sizes& sizes, std::span<const std::byte> bytes) {
  check_byte_count(dtype, sizes, bytes.size());
  Array array = uninitialized(dtype, sizes);
  std::ranges::copy(bytes, array.data());
  return array;
}

Array Array::view_of(DType dtype, const Sizes& sizes, std::span<const std::byte> bytes) {
  return unaligned_view_of(dtype, sizes, bytes).aligned();
}

Array Array::unaligned_view_of(DType dtype, const Sizes& sizes, std::span<const std::byte> bytes) {
  // Kernels may read the first element of an empty array.
  if (bytes.empty()) return copy_of(dtype, sizes, bytes);
  check_byte_count(dtype, sizes, bytes.size());
  return {dtype, sizes, Memory(Memory(), const_cast<std::byte*>(bytes.data()))};
}

bool Array::is_aligned() const {
  return reinterpret_cast<uintptr_t>(data()) % byte_width(real_type(dtype)) == 0;
}

Array Array::aligned() const { return is_aligned() ? *this : copy_of(dtype, sizes, bytes()); }

int64_t Array::size() const {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

std::span<const std::byte> Array::bytes() const {
  return {data(), static_cast<size_t>((size() * bit_width(dtype) + 7) / 8)};
}

}  // namespace plait
