#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/expr.h"

namespace plait {

constexpr int maximum_rank = 16;

using Shape = std::vector<Expr>;
/// A position in a tensor, with one expression for each axis.
using Indices = std::vector<Expr>;
/// Sizes that are known numbers: a concrete shape, or the values of a list of symbols.
using Sizes = std::vector<int64_t>;

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// A fact about symbols that a compiled plan relies on.
struct Guard {
  enum class Relation : uint8_t { Zero, NotZero, Nonnegative };

  bool holds(std::span<const int64_t> symbols) const;
  friend bool operator==(const Guard&, const Guard&) = default;

  Expr value;
  Relation relation = Relation::Zero;
};

/// Throws UnsupportedError past the limit.
void check_rank(size_t rank);

Shape to_shape(const Sizes& sizes);
Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols);
/// Stands in for a symbol in a cost model that knows nothing else about it.
constexpr int64_t typical_size = 64;
/// For cost models: the size, if each symbol is `symbol_value`.
double estimate(const Expr& size, int64_t symbol_value = typical_size);
bool is_static(const Shape& shape);
Expr element_count(const Shape& shape);
Expr byte_count(const TensorType& type);
Shape row_major_strides(const Shape& shape);

/// Index number n for axis n.
Indices identity_indices(const Shape& shape);
Indices substitute_indices(const Indices& values, const Indices& indices);
bool uses_index(const Indices& values, int id);
Expr offset_of(const Indices& indices, const Shape& strides);
/// The inverse of `offset_of`: takes each index variable's term out of `offset`, and gives their
/// strides. There are none if an index would remain.
std::optional<Shape> extract_strides(Expr& offset, const Indices& variables);
/// The row-major position of `indices`, and its inverse.
Expr flatten_index(const Indices& indices, const Shape& shape);
Indices unflatten_index(const Expr& position, const Shape& shape);

/// Steps `position` to the next one in row-major order. False after the last.
bool advance(Sizes& position, const Sizes& sizes);

/// "f32[batch, 384]"
std::string to_string(const TensorType& type);
std::string to_string(const Guard& guard);

}  // namespace plait
