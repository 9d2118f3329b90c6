#include "plait/tensor.h"

#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/evaluation.h"
#include "graph/primitives.h"
#include "runtime/builtins/strings.h"

namespace plait {
namespace {

void refuse_strings(DType dtype) {
  if (dtype == DType::String) throw ArgumentError("a string tensor cannot be made from bytes");
}

/// `array` is a view of `bytes`, or a copy of them.
Tensor borrowed_constant(Array array, std::span<const std::byte> bytes,
                         const std::shared_ptr<const void>& owner) {
  if (array.data() == bytes.data()) array.memory = Memory(owner, array.data());
  Tensor tensor = constant(std::move(array));
  as<Constant>(tensor)->weight->is_borrowed = true;
  return tensor;
}

}  // namespace

Tensor::Tensor(DType dtype, const std::vector<int64_t>& shape, std::span<const std::byte> bytes) {
  refuse_strings(dtype);
  *this = constant(Array::copy_of(dtype, shape, bytes));
}

Tensor::Tensor(const std::vector<int64_t>& shape, const std::vector<std::string>& strings)
    : Tensor(constant(string_array(shape, strings))) {}

Tensor Tensor::borrow(DType dtype, const std::vector<int64_t>& shape,
                      std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner) {
  refuse_strings(dtype);
  return borrowed_constant(Array::view_of(dtype, shape, bytes), bytes, owner);
}

Tensor detail::borrow_argument(DType dtype, const std::vector<int64_t>& shape,
                               std::span<const std::byte> bytes,
                               const std::shared_ptr<const void>& owner) {
  refuse_strings(dtype);
  return borrowed_constant(Array::unaligned_view_of(dtype, shape, bytes), bytes, owner);
}

DType Tensor::dtype() const { return type_of(*this).dtype; }
int Tensor::ndim() const { return rank_of(*this); }
bool Tensor::is_traced() const { return Node::of(*this).is_traced; }
SizeList Tensor::sizes() const { return shape_of(*this); }

std::vector<int64_t> Tensor::shape() const {
  return map_each(shape_of(*this), [](const Expr& size) { return specialize(size); });
}

Size Tensor::size(int64_t axis) const {
  if (axis < -ndim() || axis >= ndim()) {
    fail<ArgumentError>("{} has no axis {}", type_of(*this), axis);
  }
  return shape_of(*this)[axis < 0 ? axis + ndim() : axis];
}

std::span<const std::byte> Tensor::bytes() const {
  if (dtype() == DType::String) throw ArgumentError("a string tensor has strings, not bytes");
  return elements_of(*this).bytes();
}

std::vector<std::string> Tensor::strings() const {
  if (dtype() != DType::String) fail<ArgumentError>("{} holds no strings", type_of(*this));
  const Array& array = elements_of(*this);
  std::vector<std::string> strings(array.size());
  for (int64_t n = 0; n < array.size(); ++n) strings[n] = string_at(array, n);
  return strings;
}

std::span<const std::byte> Tensor::bytes_as(DType expected) const {
  if (dtype() != expected) {
    fail<ArgumentError>("the tensor holds {}, not {}", dtype_name(dtype()), dtype_name(expected));
  }
  return bytes();
}

void Tensor::check_single() const {
  if (element_count(shape_of(*this)) != 1) {
    fail<ArgumentError>("{} does not have exactly one element", type_of(*this));
  }
}

}  // namespace plait
