#include "runtime/builtins/suppression.h"

#include "graph/known_values.h"
#include "ops/core/core.h"
#include "ops/image/image.h"
#include "trace/staging.h"

// Non-maximum suppression is sequential by nature, so the plan calls a function on the host.

namespace plait::ops {

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores,
                           const SuppressionOptions& options) {
  if (boxes.dtype() != DType::Float32 || scores.dtype() != DType::Float32 || rank_of(scores) != 3) {
    fail<ArgumentError>("expected float32 boxes and scores of rank 3, got {} and {}",
                        type_of(boxes), type_of(scores));
  }
  const Shape& shape = shape_of(scores);
  check_shape(boxes, {shape[0], shape[2], 4}, "non_max_suppression", "boxes");
  const auto single = [](const Tensor& x, DType dtype) { return reshape(cast(x, dtype), {}); };
  Tensors operands{boxes, scores, single(options.most_per_class, DType::Int64),
                   single(options.iou_threshold, DType::Float32)};
  if (options.score_threshold) operands.push_back(single(*options.score_threshold, DType::Float32));

  // Exporters write the largest int64 for "no limit", which must stay out of the formula.
  Expr most = shape[2];
  const std::optional<std::vector<Expr>> limit = known_values(operands[2]);
  if (limit && limit->front().bounds().high <= std::numeric_limits<int32_t>::max()) {
    most = minimum(most, maximum(limit->front(), 0));
  }
  register_suppression_function();
  const Tensors results = Node::make(
      Extern{std::string(non_max_suppression_name), {{"is_centered", options.is_centered}}},
      operands, {{DType::Int64, {shape[0] * shape[1] * most, 3}}, {DType::Int64, {}}});
  return narrow(results[0], 0, 0, bind_size(results[1]));
}

}  // namespace plait::ops
