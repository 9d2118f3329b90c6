#pragma once

#include <cstdint>
#include <map>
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

/// Hands out the numbers of temporary index variables. In a graph, index number n stands for axis
/// n, so these numbers start far above those of any axis.
class IndexAllocator {
 public:
  /// The new numbers also differ from all those in `in_use`.
  explicit IndexAllocator(const Indices& in_use = {});

  int fresh() { return next_++; }
  /// Gives the same number each time for one `axis`, so that equal reads compare equal.
  int for_axis(int axis);

 private:
  int next_ = 1 << 16;
  std::map<int, int> by_axis_;
};

/// Throws UnsupportedError if `rank` is past `maximum_rank`.
void check_rank(size_t rank);

Shape to_shape(const Sizes& sizes);
Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols);
/// A cost model that knows nothing about a symbol gives it this value.
constexpr int64_t typical_size = 64;
/// Gives the value of `size` if each symbol is `symbol_value`, for cost models.
double estimate(const Expr& size, int64_t symbol_value = typical_size);
bool is_static(const Shape& shape);
Expr element_count(const Shape& shape);
Expr byte_count(const TensorType& type);
Shape row_major_strides(const Shape& shape);

/// Gives index number n for axis n.
Indices identity_indices(const Shape& shape);
Indices substitute_indices(const Indices& values, const Indices& indices);
bool uses_index(const Indices& values, int id);
Expr offset_of(const Indices& indices, const Shape& strides);
/// Inverts `offset_of`: takes each index variable's term out of `offset`, and gives their strides.
/// There are none if an index would remain.
std::optional<Shape> extract_strides(Expr& offset, const Indices& variables);
/// Gives the row-major position of `indices`. `unflatten_index` is the inverse.
Expr flatten_index(const Indices& indices, const Shape& shape);
Indices unflatten_index(const Expr& position, const Shape& shape);

/// Steps `position` to the next one in row-major order. Gives false after the last.
bool advance(Sizes& position, const Sizes& sizes);

/// Writes a type as in "f32[batch, 384]".
std::string to_string(const TensorType& type);
std::string to_string(const Guard& guard);

}  // namespace plait
