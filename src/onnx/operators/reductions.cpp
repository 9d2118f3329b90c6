#include "ops/reductions.h"

#include "onnx/operators.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace plait::onnx {
namespace {

using namespace ops;

Tensor drop_axes_unless_kept(Call& call, const Tensor& reduced, const Sizes& axes) {
  return call.flag("keepdims", true) ? reduced : squeeze(reduced, axes);
}

Translation reduction(Tensor (*function)(const Tensor&, const Sizes&)) {
  return [function](Call& call) {
    Sizes axes = call.axes(1).value_or(Sizes());
    if (!call.flag("noop_with_empty_axes") && axes.empty()) {
      axes = listed_axes({}, rank_of(call.input(0)));
    }
    return drop_axes_unless_kept(call, function(call.input(0), axes), axes);
  };
}

Translation search(Tensor (*function)(const Tensor&, int64_t)) {
  return [function](Call& call) {
    const Tensor& x = call.input(0);
    const int axis = normalize_axis(call.integer("axis", 0), rank_of(x), "argmax");
    const Tensor position = call.flag("select_last_index")
                                ? size_value(shape_of(x)[axis] - 1) - function(flip(x, axis), axis)
                                : function(x, axis);
    return drop_axes_unless_kept(call, position, {axis});
  };
}

Results translate_cumulative_sum(Call& call) {
  const int rank = rank_of(call.input(0));
  const int axis =
      normalize_axis(call.scalar(1).cast(DType::Int64).integer(), rank, "cumulative_sum");
  const bool is_reversed = call.flag("reverse");
  Tensor x = is_reversed ? flip(call.input(0), axis) : call.input(0);
  if (call.flag("exclusive")) x = pad_axis(x, axis, 1, -1, scalar_like(x, 0));
  x = cumulative_sum(x, axis, x.dtype());
  return is_reversed ? flip(x, axis) : x;
}

}  // namespace

OperatorTable reduction_operators() {
  return {
      {"ArgMax", search(argmax_over)},
      {"ArgMin", search(argmin_over)},
      {"CumSum", translate_cumulative_sum},
      {"ReduceL1",
       reduction([](const Tensor& x, const Sizes& axes) { return sum_over(abs(x), axes); })},
      {"ReduceL2", reduction(norm_over)},
      {"ReduceMax", reduction(max_over)},
      {"ReduceMean", reduction(mean_over)},
      {"ReduceMin", reduction(min_over)},
      {"ReduceProd", reduction(prod_over)},
      {"ReduceSum", reduction(sum_over)},
      {"ReduceSumSquare", reduction([](const Tensor& x, const Sizes& axes) {
         return widened(x, [&](const Tensor& wide) { return sum_over(wide * wide, axes); });
       })},
  };
}

}  // namespace plait::onnx
