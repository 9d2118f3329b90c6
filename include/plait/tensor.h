#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plait/dtype.h"
#include "plait/size.h"

namespace plait {

struct Node;

/// An immutable array of any rank. Copies are cheap and share their elements.
///
/// Operators only record what to compute. The work is fused, compiled and run when elements are
/// read, or by `eval`.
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
  Tensor(const std::vector<int64_t>& shape, const std::vector<std::string>& strings);

  /// Reads `bytes` in place. They must stay unchanged while the tensor, or one that is still to be
  /// computed from it, is in use. They must stay alive as long, which holding `owner` can see to.
  static Tensor borrow(DType dtype, const std::vector<int64_t>& shape,
                       std::span<const std::byte> bytes,
                       const std::shared_ptr<const void>& owner = nullptr);

  DType dtype() const;
  int ndim() const;

  /// Inside `jit`, this ties the compiled program to these sizes. The next two do not.
  std::vector<int64_t> shape() const;
  SizeList sizes() const;
  Size size(int64_t axis) const;

  /// Whether the two are copies of one tensor, rather than equal in value.
  bool is(const Tensor& other) const { return node_ == other.node_ && result_ == other.result_; }

  /// Whether the tensor depends on an argument of a function that is being traced.
  bool is_traced() const;

  /// The elements in row-major order, valid while this tensor or a copy of it lives.
  std::span<const std::byte> bytes() const;

  /// Gives the elements with their type. Throws ArgumentError unless `T` is the element type.
  template <class T>
  std::span<const T> values() const {
    const std::span<const std::byte> data = bytes_as(dtype_of<T>());
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }

  /// The only element of a tensor whose element type is `T`.
  template <class T>
  T item() const {
    check_single();
    return values<T>()[0];
  }

  std::vector<std::string> strings() const;

  /// The element at one index for each leading axis: `a(i, k + 1)`. Each is an integer or a tensor.
  template <class... Indices>
  Tensor operator()(const Indices&... indices) const {
    return element_at(*this, {indices...});
  }

 private:
  friend struct Node;

  std::span<const std::byte> bytes_as(DType expected) const;
  void check_single() const;

  std::shared_ptr<const Node> node_;
  int result_ = 0;
};

using Tensors = std::vector<Tensor>;
using TensorFunction = std::function<Tensors(const Tensors&)>;

/// Computes the tensors now, as one program.
PLAIT_API void eval(const Tensors& tensors);

namespace detail {

/// Like `Tensor::borrow`, but never copies misaligned elements, since compiled functions can read
/// those in place. The tensor is only for passing to one: its `values` would be misaligned.
PLAIT_API Tensor borrow_argument(DType dtype, const std::vector<int64_t>& shape,
                                 std::span<const std::byte> bytes,
                                 const std::shared_ptr<const void>& owner);

}  // namespace detail

}  // namespace plait
