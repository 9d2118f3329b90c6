#pragma once

#include <functional>
#include <string>
#include <utility>

#include "plait/operand.h"

// New operators from a formula for one element. They fuse, differentiate and run on every device.
//
//   const ReduceAxis k = reduce_axis(a.size(1));
//   compute({m, n}, [&](Tensor i, Tensor j) { return sum(abs(a(i, k) - b(j, k)), k); });

namespace plait {

/// An index that runs from 0 up to its extent inside a reduction. Like the indices that `compute`
/// passes, it is an int64 tensor of rank 0.
class ReduceAxis : public Tensor {
 public:
  explicit ReduceAxis(Tensor index) : Tensor(std::move(index)) {}
};

PLAIT_API ReduceAxis reduce_axis(const Size& extent);

/// Nest these to reduce over several axes.
PLAIT_API Tensor sum(const Tensor& term, const ReduceAxis& axis);
PLAIT_API Tensor prod(const Tensor& term, const ReduceAxis& axis);
PLAIT_API Tensor max(const Tensor& term, const ReduceAxis& axis);
PLAIT_API Tensor min(const Tensor& term, const ReduceAxis& axis);

using ElementFunction = std::function<Tensor(const Tensors& indices)>;

/// The tensor whose element at each position is `element` of it. If that is not a scalar, its axes
/// follow those of `shape`. A read out of range is an error, unless a `where` around it discards
/// it. `name` labels the result in reports and errors.
PLAIT_API Tensor compute(const SizeList& shape, const ElementFunction& element,
                         const std::string& name = {});

namespace detail {

template <size_t Count, class Element>
Tensor call_with_each(const Element& element, const Tensors& indices) {
  return [&]<size_t... Position>(std::index_sequence<Position...>) {
    return element(indices[Position]...);
  }(std::make_index_sequence<Count>());
}

}  // namespace detail

/// This overload is for a function that takes each index as an argument of its own.
template <size_t Rank, class Element>
  requires(!std::is_invocable_v<Element, const Tensors&>)
Tensor compute(const Size (&shape)[Rank], const Element& element, const std::string& name = {}) {
  return compute(
      std::vector(shape, shape + Rank),
      [&](const Tensors& indices) { return detail::call_with_each<Rank>(element, indices); }, name);
}

/// From a position in one tensor to a position in another.
using IndexMap = TensorFunction;

/// Reads `x` at `map` of each position of `shape`, and gives `fill` where that is out of range.
PLAIT_API Tensor reindex(const Tensor& x, const SizeList& shape, const IndexMap& map,
                         const Operand& fill = 0);

/// Combines each element of `x` into a tensor of `shape` at `map` of its position, by "sum",
/// "prod", "max" or "min". One that lands out of range is dropped.
PLAIT_API Tensor reindex_reduce(const Tensor& x, const SizeList& shape, const IndexMap& map,
                                const std::string& reduction = "sum");

}  // namespace plait
