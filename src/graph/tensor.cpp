#include "plait/tensor.h"

#include "base/text.h"
#include "graph/primitives.h"

// The public face of a tensor.

namespace plait {

Tensor::Tensor(DType dtype, const std::vector<int64_t>& shape, std::span<const std::byte> bytes)
    : Tensor(constant(Array::copy_of(dtype, shape, bytes))) {}

Tensor Tensor::borrow(DType dtype, const std::vector<int64_t>& shape,
                      std::span<const std::byte> bytes) {
  return constant(Array::view_of(dtype, shape, bytes));
}

DType Tensor::dtype() const { return type_of(*this).dtype; }
std::vector<int64_t> Tensor::shape() const { return array_of(*this).sizes; }
std::span<const std::byte> Tensor::bytes() const { return array_of(*this).bytes(); }

std::span<const std::byte> Tensor::bytes_as(DType expected) const {
  if (dtype() != expected) {
    fail<ArgumentError>("the tensor holds {}, not {}", dtype_name(dtype()), dtype_name(expected));
  }
  return bytes();
}

}  // namespace plait
