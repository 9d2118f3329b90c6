#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "plait/dtype.h"

namespace plait {

struct Node;

/// An immutable array of any rank. Copies are cheap and share their elements.
class PLAIT_API Tensor {
 public:
  /// A placeholder to assign to. Reading it throws ArgumentError.
  Tensor() = default;

  /// Copies `bytes`, which hold the elements in row-major order and native byte order.
  Tensor(DType dtype, const std::vector<int64_t>& shape, std::span<const std::byte> bytes);

  /// Copies `values`, which are in row-major order.
  template <class T>
  Tensor(const std::vector<int64_t>& shape, const std::vector<T>& values)
      : Tensor(dtype_of<T>(), shape, std::as_bytes(std::span(values))) {}

  /// Reads `bytes` in place. They must stay alive and unchanged while the tensor is in use.
  static Tensor borrow(DType dtype, const std::vector<int64_t>& shape,
                       std::span<const std::byte> bytes);

  DType dtype() const;
  std::vector<int64_t> shape() const;

  /// The elements in row-major order, valid while this tensor or a copy of it lives.
  std::span<const std::byte> bytes() const;

  /// The same as bytes(), typed. Throws ArgumentError unless `T` is the element type.
  template <class T>
  std::span<const T> values() const {
    const std::span<const std::byte> data = bytes_as(dtype_of<T>());
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }

 private:
  friend struct Node;

  std::span<const std::byte> bytes_as(DType expected) const;

  std::shared_ptr<const Node> node_;
  int result_ = 0;
};

}  // namespace plait
