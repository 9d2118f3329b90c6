#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait {
namespace {

using namespace ops;

/// A result this small is too few whole blocks to share out, and smaller blocks would each pack the
/// same operands again.
constexpr int64_t largest_result = int64_t{256} * 512;
constexpr int64_t shortest_split = 512;

/// Into how many splits K goes: 1 for a product that is better left whole.
int64_t split_count(const Node& node) {
  const Shape& left = shape_of(node.inputs[0]);
  const std::optional<int64_t> depth = left.back().constant();
  const std::optional<int64_t> results = element_count(node.types[0].shape).constant();
  const DType dtype = node.types[0].dtype;
  if (!depth || !results || *results > largest_result || count(left) == maximum_rank ||
      !is_float(dtype) || is_half(dtype)) {
    return 1;
  }
  for (const int64_t splits : {8, 6, 7, 4, 5}) {
    if (*depth % splits == 0 && *depth / splits >= shortest_split) return splits;
  }
  return 1;
}

/// `x` as [..., splits, rows, columns], with one split of axis `divided` in each matrix.
Tensor split_along(const Tensor& x, int divided, int64_t splits) {
  Shape shape = shape_of(x);
  shape[divided] = floor_divide(shape[divided], splits);
  shape.insert(shape.begin() + divided, splits);
  return moveaxis(reshape(x, shape), divided, -3);
}

}  // namespace

Function split_k(const Function& function) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!is_plain_contraction(node) || fixed.contains(node.inputs[1])) return std::nullopt;
        const int64_t splits = split_count(node);
        if (splits == 1) return std::nullopt;
        const int last = rank_of(node.inputs[0]) - 1;
        const Tensor sums = contract(split_along(renamed(node.inputs[0]), last, splits),
                                     split_along(renamed(node.inputs[1]), last - 1, splits));
        return Tensors{squeeze(sum_over(sums, {last - 1}), last - 1)};
      });
}

}  // namespace plait
