#include <cmath>
#include <mutex>

#include "graph/known_values.h"
#include "ops/core/core.h"
#include "ops/image/image.h"
#include "runtime/builtins/externs.h"
#include "trace/staging.h"

// Non-maximum suppression is sequential by nature, so the plan calls a function on the host.

namespace plait::ops {
namespace {

struct DetectedBox {
  static DetectedBox from_numbers(const float* numbers, bool is_centered) {
    DetectedBox box;
    for (int axis = 0; axis < 2; ++axis) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      box.low[axis] = is_centered ? first - second / 2 : std::min(first, second);
      box.high[axis] = is_centered ? first + second / 2 : std::max(first, second);
    }
    return box;
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The area of the intersection over that of the union.
  float overlap(const DetectedBox& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const float side =
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
      if (side <= 0) return 0;
      shared *= side;
    }
    return shared / (area() + other.area() - shared);
  }

  std::array<float, 2> low = {};
  std::array<float, 2> high = {};
};

/// Chooses among the boxes of one image, for one class.
struct BoxSuppression {
  Sizes choose(const float* boxes, std::span<const float> scores) const {
    // Few boxes are usually looked at, so they wait in a heap. The earliest of equals is on top.
    std::vector<std::pair<float, int64_t>> waiting;
    for (int64_t n = 0; n < std::ssize(scores); ++n) {
      const bool qualifies =
          score_threshold ? scores[n] > *score_threshold : !std::isnan(scores[n]);
      if (qualifies) waiting.emplace_back(scores[n], -n);
    }
    std::ranges::make_heap(waiting);
    Sizes chosen;
    std::vector<DetectedBox> kept;
    for (; !waiting.empty() && std::ssize(chosen) < limit; waiting.pop_back()) {
      std::ranges::pop_heap(waiting);
      const int64_t n = -waiting.back().second;
      const DetectedBox box = DetectedBox::from_numbers(boxes + 4 * n, is_centered);
      const auto hides = [&](const DetectedBox& other) {
        return box.overlap(other) > iou_threshold;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      chosen.push_back(n);
      kept.push_back(box);
    }
    return chosen;
  }

  int64_t limit = 0;
  float iou_threshold = 0;
  std::optional<float> score_threshold = std::nullopt;
  bool is_centered = false;
};

void suppress_boxes(std::span<const Array> inputs, std::span<const Array> outputs,
                    const Attributes& attributes) {
  const auto number = [&](int n) { return static_cast<float>(inputs[n].at(0).real()); };
  BoxSuppression suppression{.limit = inputs[2].at(0).integer(),
                             .iou_threshold = number(3),
                             .is_centered = std::get<bool>(attributes.at("is_centered"))};
  if (inputs.size() > 4) suppression.score_threshold = number(4);
  const auto* boxes = reinterpret_cast<const float*>(inputs[0].data());
  const auto* scores = reinterpret_cast<const float*>(inputs[1].data());
  auto* rows = reinterpret_cast<int64_t*>(outputs[0].data());
  const int64_t classes = inputs[1].sizes[1];
  const int64_t length = inputs[1].sizes[2];
  int64_t found = 0;
  for (int64_t line = 0; line * length < inputs[1].size(); ++line) {
    const int64_t image = line / classes;
    for (const int64_t box : suppression.choose(boxes + image * length * 4,
                                                std::span(scores + line * length, length))) {
      std::ranges::copy(std::array{image, line % classes, box}, rows + 3 * found++);
    }
  }
  Scalar::from_integer(found, DType::Int64).store(outputs[1].data(), 0);
}

}  // namespace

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
  const std::string name = "plait.non_max_suppression";
  static std::once_flag once;
  std::call_once(once, register_host_function, name, suppress_boxes);
  const Tensors results =
      Node::make(Extern{name, {{"is_centered", options.is_centered}}}, operands,
                 {{DType::Int64, {shape[0] * shape[1] * most, 3}}, {DType::Int64, {}}});
  return narrow(results[0], 0, 0, bind_size(results[1]));
}

}  // namespace plait::ops
