#include "frontends/onnx/operators.h"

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

Tensor log_sum_over(const Tensor& x, const Sizes& axes) {
  return through_floats(x, [&](const Tensor& wide) { return log(sum_over(wide, axes)); });
}

Tensor log_sum_exp_over(const Tensor& x, const Sizes& axes) {
  return through_floats(x, [&](const Tensor& wide) { return logsumexp(wide, axes, true); });
}

Translation cumulative(MapOp op) {
  return [op](Call& call) {
    check_reducible(op, call.input(0), "cumulative");
    const int rank = rank_of(call.input(0));
    const int axis =
        normalize_axis(call.scalar(1).cast(DType::Int64).integer(), rank, "cumulative");
    const bool is_reversed = call.flag("reverse");
    Tensor x = is_reversed ? flip(call.input(0), axis) : call.input(0);
    if (call.flag("exclusive")) x = pad_axis(x, axis, 1, -1, constant(identity_of(op, x.dtype())));
    x = op == MapOp::Add ? cumulative_sum(x, axis, x.dtype()) : cumulative_prod(x, axis, x.dtype());
    return is_reversed ? flip(x, axis) : x;
  };
}

Results translate_log_cumulative_sum_exp(Call& call) {
  const Tensor& x = float_input(call);
  const int axis = normalize_axis(call.integer("axis", 0), rank_of(x), "cumulative");
  return widened(x, [&](const Tensor& wide) { return running_log_sum_exp(wide, axis); });
}

}  // namespace

OperatorTable reduction_operators() {
  return {
      {"ArgMax", search(argmax_over)},
      {"ArgMin", search(argmin_over)},
      {"CumProd", cumulative(MapOp::Multiply)},
      {"CumSum", cumulative(MapOp::Add)},
      {"LogCumSumExp", translate_log_cumulative_sum_exp},
      {"ReduceL1",
       reduction([](const Tensor& x, const Sizes& axes) { return sum_over(abs(x), axes); })},
      {"ReduceL2", reduction(norm_over)},
      {"ReduceLogSum", reduction(log_sum_over)},
      {"ReduceLogSumExp", reduction(log_sum_exp_over)},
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
