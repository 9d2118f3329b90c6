#include "base/shape.h"

#include "base/containers.h"
#include "base/narrow_types.h"
#include "base/text.h"

namespace plait {

bool Guard::holds(std::span<const int64_t> symbols) const {
  const int64_t number = evaluate(value, symbols);
  if (relation == Relation::Nonnegative) return number >= 0;
  return (number == 0) == (relation == Relation::Zero);
}

IndexAllocator::IndexAllocator(const Indices& in_use) {
  for (const Expr& index : in_use) {
    for_each_variable(index, [&](const Atom& variable) {
      if (variable.kind == Atom::Kind::Index) next_ = std::max(next_, variable.id + 1);
    });
  }
}

int IndexAllocator::for_axis(int axis) {
  return by_axis_.contains(axis) ? by_axis_.at(axis) : by_axis_[axis] = fresh();
}

void check_rank(size_t rank) {
  if (rank > maximum_rank) {
    fail<UnsupportedError>("a tensor of rank {} is past the limit of rank {}", rank, maximum_rank);
  }
}

Shape to_shape(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  return map_each(shape, [&](const Expr& size) { return evaluate(size, symbols); });
}

double estimate(const Expr& size, int64_t symbol_value) {
  return static_cast<double>(evaluate(size, Sizes(symbols_needed(size), symbol_value)));
}

bool is_static(const Shape& shape) {
  return std::ranges::all_of(shape, [](const Expr& size) { return size.constant().has_value(); });
}

Expr element_count(const Shape& shape) {
  if (contains(shape, 0)) return 0;
  return std::accumulate(shape.begin(), shape.end(), Expr(1), std::multiplies<>());
}

Expr byte_count(const TensorType& type) {
  if (is_packed(type.dtype)) {
    const int bits = bit_width(type.dtype);
    const int shared = std::gcd(bits, 8);
    return ceil_divide(element_count(type.shape) * (bits / shared), 8 / shared);
  }
  return element_count(type.shape) * byte_width(type.dtype);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int axis = count(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Indices identity_indices(const Shape& shape) {
  return map_each(sequence(0, count(shape)),
                  [&](int axis) { return Expr::index(axis, shape[axis]); });
}

Indices substitute_indices(const Indices& values, const Indices& indices) {
  return map_each(values, [&](const Expr& value) { return substitute_indices(value, indices); });
}

bool uses_index(const Indices& values, int id) {
  return std::ranges::any_of(values, [&](const Expr& value) { return uses_index(value, id); });
}

Expr offset_of(const Indices& indices, const Shape& strides) {
  return std::inner_product(indices.begin(), indices.end(), strides.begin(), Expr(0));
}

std::optional<Shape> extract_strides(Expr& offset, const Indices& variables) {
  Shape strides;
  for (const Expr& variable : variables) {
    const std::optional<Expr> stride =
        variable.constant() ? 0 : stride_of(offset, variable.atom()->id);
    if (!stride || stride->has_indices()) return std::nullopt;
    strides.push_back(*stride);
    offset = offset - *stride * variable;
  }
  return offset.has_indices() ? std::nullopt : std::optional(strides);
}

Expr flatten_index(const Indices& indices, const Shape& shape) {
  return offset_of(indices, row_major_strides(shape));
}

Indices unflatten_index(const Expr& position, const Shape& shape) {
  Indices indices(shape.size());
  int outermost = 0;
  while (outermost < count(shape) && shape[outermost] == 1) ++outermost;
  Expr rest = position;
  for (int axis = count(shape) - 1; axis >= outermost; --axis) {
    indices[axis] = axis == outermost ? rest : modulo(rest, shape[axis]);
    if (axis > outermost) rest = floor_divide(rest, shape[axis]);
  }
  return indices;
}

bool advance(Sizes& position, const Sizes& sizes) {
  for (int axis = count(sizes) - 1; axis >= 0; --axis) {
    if (++position[axis] < sizes[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

std::string to_string(const TensorType& type) {
  return to_string(type.dtype) + "[" + join(type.shape) + "]";
}

std::string to_string(const Guard& guard) {
  if (guard.relation == Guard::Relation::Nonnegative) return text("{} >= 0", guard.value);
  return text("{} {} 0", guard.value, guard.relation == Guard::Relation::Zero ? "==" : "!=");
}

}  // namespace plait
