#include "runtime/builtins/suppression.h"

#include <array>
#include <cmath>

#include "runtime/builtins/externs.h"

namespace plait {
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

void register_suppression_function() {
  static std::once_flag once;
  std::call_once(once, register_host_function, std::string(non_max_suppression_name),
                 suppress_boxes);
}

}  // namespace plait
