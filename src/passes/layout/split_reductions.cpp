#include "graph/primitives.h"
#include "graph/rows.h"
#include "passes/passes.h"

namespace plait {
namespace {

/// A block along the last axis is whole vectors on most targets.
constexpr int64_t block_alignment = 16;

std::optional<ReductionBlocks> blocks_for(const Node& node, const ReductionSplit& split) {
  if (node.as<Reduce>() == nullptr || is_half(node.types[0].dtype)) return std::nullopt;
  const std::vector<int> axes = varying_axes(shape_of(node.inputs[0]));
  return split(std::max<int64_t>(element_count(node.types[0].shape).bounds().high, 1),
               axes.back() == node.as<Reduce>()->axes.back());
}

/// Reduces blocks of up to `most` positions along `axis`, with the reduced axes after it, first.
Tensor reduce_in_blocks(const Node& node, const Tensor& source, int axis, int64_t most) {
  const Reduce& whole = *node.as<Reduce>();
  Shape shape = shape_of(source);
  const Expr extent = shape[axis];
  const int64_t multiple = axis == varying_axes(shape).back() ? block_alignment : 1;
  const Expr blocks = ceil_divide(extent, most);
  const Expr length = ceil_divide(extent, maximum(blocks, 1) * multiple) * multiple;
  shape[axis] = length;
  shape.insert(shape.begin() + axis, blocks);
  Indices indices = identity_indices(shape);
  indices[axis] = indices[axis] * length + indices[axis + 1];
  indices.erase(indices.begin() + axis + 1);
  const Tensor divided = reindex_or(source, shape, indices, {extent - 1 - indices[axis]},
                                    constant(identity_of(whole.op, source.dtype())));
  std::vector<int> inner;
  std::vector<int> outer;
  for (const int reduced : whole.axes) {
    if (reduced >= axis) inner.push_back(reduced + 1);
    if (reduced <= axis) outer.push_back(reduced);
  }
  const Tensor total = reduce(whole.op, reduce(whole.op, divided, inner), outer);
  Indices at = identity_indices(node.types[0].shape);
  at.insert(at.begin() + axis, 0);
  return reindex(total, node.types[0].shape, at);
}

}  // namespace

Function split_reductions(const Function& function, const ReductionSplit& split) {
  const Uses uses(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const std::optional<ReductionBlocks> blocks = blocks_for(node, split);
        if (!blocks) return std::nullopt;
        const auto* reduction = node.as<Reduce>();
        const Shape& shape = shape_of(node.inputs[0]);
        // A row of unknown length that is swept again, as by a softmax, is better kept in one
        // kernel.
        if (count(shape) == maximum_rank ||
            element_count(shape).bounds().high < blocks->fewest_elements ||
            (!is_static(shape) && uses.users(node.inputs[0]).size() > 1)) {
          return std::nullopt;
        }
        int64_t room = blocks->terms;
        for (auto axis = reduction->axes.rbegin(); axis != reduction->axes.rend(); ++axis) {
          const int64_t longest = std::max<int64_t>(shape[*axis].bounds().high, 1);
          if (longest > room) {
            return Tensors{reduce_in_blocks(node, renamed(node.inputs[0]), *axis, room)};
          }
          room /= longest;
        }
        return std::nullopt;
      });
}

}  // namespace plait
