#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "graph/known_values.h"
#include "ops/core/core.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// Each as an int64 of rank 0.
Tensors slice_ends(Call& call, std::string_view name, int position) {
  if (call.opset() >= 10) return call.tracer().elements_of(call.input(position));
  return map_each(call.required_list(name, position), size_value);
}

/// Nothing can be assumed about data, so here the plan does the clamping.
Tensor slice_by_data(Tracer& tracer, const Tensor& x, int axis, const Tensor& start,
                     const Tensor& stop, int64_t step) {
  if (step == 0) throw ArgumentError("slice: the step is 0");
  const int64_t stride = std::clamp<int64_t>(step, -(int64_t{1} << 31), int64_t{1} << 31);
  const Tensor size = size_value(shape_of(x)[axis]);
  const Tensor highest = step > 0 ? size : size - 1;
  const auto clamped = [&](const Tensor& end, int lowest) {
    return minimum(maximum(where(end < 0, end + size, end), lowest), highest);
  };
  const Tensor first = clamped(start, 0);
  const Tensor steps = -floor_divide(first - clamped(stop, step > 0 ? 0 : -1), stride);
  const Expr begin = tracer.sizes_of(maximum(first, 0))[0];
  return narrow(x, axis, begin, tracer.sizes_of(maximum(steps, 0))[0], stride);
}

Tensor slice_axis(Tracer& tracer, const Tensor& x, int axis, const Tensor& start,
                  const Tensor& stop, int64_t step) {
  const auto from = known_values(start);
  const auto to = known_values(stop);
  if (!from || !to) return slice_by_data(tracer, x, axis, start, stop, step);
  const Expr& first = from->front();
  const Expr& end = to->front();
  if (!depends_on_data(first) && !depends_on_data(end)) return slice(x, axis, first, end, step);
  // A loop's x[i:i+1] must have the size 1 that broadcasts, so it is taken to lie within x.
  const bool is_one =
      step == 1 && is_nonnegative(first) && first.offset() < (1 << 30) && first + 1 == end;
  if (is_one && assume_at_least(shape_of(x)[axis], end)) return narrow(x, axis, first, 1);
  return slice_by_data(tracer, x, axis, start, stop, step);
}

Results translate_slice(Call& call) {
  Tensor x = call.input(0);
  const Tensors starts = slice_ends(call, "starts", 1);
  const Tensors ends = slice_ends(call, "ends", 2);
  const Sizes axes = call.axes(3).value_or(listed_axes({}, count(starts)));
  const Sizes steps = call.has_input(4) ? call.integers(4) : Sizes(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    throw ArgumentError("starts, ends, axes and steps must have one length");
  }
  for (int n = 0; const int axis : normalize_axes(axes, rank_of(x), "slice")) {
    x = slice_axis(call.tracer(), x, axis, starts[n], ends[n], steps[n]);
    ++n;
  }
  return x;
}

}  // namespace

OperatorTable slice_operators() { return {{"Slice", translate_slice}}; }

}  // namespace plait::onnx
