#include "base/text.h"
#include "graph/assumptions.h"
#include "ops/core/core.h"
#include "ops/nn/windows.h"

namespace plait {

using namespace ops;

std::pair<Tensor, Tensor> AdaptiveMaxPooling::with_indices(const Tensor& x,
                                                           const SizeList& output_size) const {
  constexpr std::string_view name = "adaptive_max_pool";
  const Shape plane = spatial_shape(with_batch(x, dimensions, name));
  Shape counts = checked_shape(output_size, name);
  if (count(counts) == 1) counts = Shape(dimensions, counts[0]);
  const auto is_positive = [](const Expr& size) { return assume_at_least(size, 1); };
  if (count(counts) != dimensions || !std::ranges::all_of(joined(plane, counts), is_positive)) {
    fail<ArgumentError>("{}: cannot pool {} to [{}]", name, type_of(x), join(counts));
  }
  // Each window is made as long as the longest by repeating its last element.
  const Shape taps = map_each(sequence(0, dimensions),
                              [&](int axis) { return ceil_divide(plane[axis], counts[axis]) + 1; });
  const Shape table = joined(counts, taps);
  check_rank(table.size());
  const Indices at = identity_indices(table);
  const Indices position = map_each(sequence(0, dimensions), [&](int axis) {
    return minimum(floor_divide(at[axis] * plane[axis], counts[axis]) + at[dimensions + axis],
                   ceil_divide((at[axis] + 1) * plane[axis], counts[axis]) - 1);
  });
  const Tensor places = flatten(iota(table, flatten_index(position, plane)), dimensions);
  const Tensor windows = take(flatten(x, -dimensions), places, -1);
  const Tensor best = argmax(windows, -1, true);
  return {squeeze(take_along_axis(windows, best), -1),
          squeeze(take_along_axis(broadcast_to(places, shape_of(windows)), best), -1)};
}

}  // namespace plait
