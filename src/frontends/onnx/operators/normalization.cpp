#include "ops/nn/normalization.h"

#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "ops/core/core.h"
#include "ops/nn/patches.h"

namespace plait::onnx {
namespace {

using namespace ops;

const Tensor& input_with_channels(const Call& call) {
  const Tensor& x = call.input(0);
  check_floats(x, "norm");
  if (rank_of(x) >= 2) return x;
  fail<ArgumentError>("expected [batch, channels, ...], got {}", type_of(x));
}

bool is_batch_norm_training(Call& call) {
  if (call.opset() >= 14) return call.flag("training_mode");
  if (call.opset() < 7) return !call.flag("is_test");
  return std::ranges::any_of(sequence(1, call.output_count()),
                             [&](int position) { return call.has_output(position); });
}

Results translate_batch_normalization(Call& call) {
  const Tensor& given = call.input(0);
  check_floats(given, "batch_norm");
  const Tensor x = cast(rank_of(given) == 1 ? expand_dims(given, 1) : input_with_channels(call),
                        arithmetic_type(given.dtype()));
  const double epsilon = call.real("epsilon", 1e-5F);
  const double momentum = call.real("momentum", 0.9F);
  const bool is_training = is_batch_norm_training(call);
  call.ignore("consumed_inputs");

  // Exporters have written spatial=0 beside parameters that have one value for each channel.
  const bool is_per_element = call.opset() < 9 && !call.flag("spatial", true) &&
                              (is_training || rank_of(call.input(1)) > 1);
  const int end = is_per_element ? rank_of(x) : 2;
  const Sizes axes = joined({0}, axis_range(end, rank_of(x) - end));
  const auto parameter = [&](int position, std::string_view what) {
    check_floats(call.input(position), "batch_norm");
    check_shape(call.input(position), part(shape_of(x), 1, end), "batch_norm", what);
    return expand_dims(cast(call.input(position), x.dtype()), axes);
  };
  const Tensor gain = parameter(1, "scale");
  const Tensor bias = parameter(2, "bias");
  const Tensor center = parameter(3, "mean");
  const Tensor variance = parameter(4, "variance");
  const auto as_given = [&](const Tensor& y) {
    return reshape(cast(y, given.dtype()), shape_of(given));
  };
  if (!is_training) {
    const Tensor factor = gain / sqrt(variance + epsilon);
    return as_given(x * factor + (bias - center * factor));
  }

  const Standardized batch = standardize(x, axes, epsilon);
  const Tensor batch_variance = mean_over(square(x - batch.mean), axes);
  const auto statistic = [&](const Tensor& value) {
    return cast(squeeze(value, axes), call.input(3).dtype());
  };
  Tensors results{as_given(batch.value * gain + bias),
                  statistic(center * momentum + batch.mean * (1 - momentum)),
                  statistic(variance * momentum + batch_variance * (1 - momentum))};
  if (call.opset() >= 14) return results;
  return joined(results, {statistic(batch.mean), statistic(batch_variance)});
}

Results translate_instance_normalization(Call& call) {
  call.check_one_element_type();
  call.ignore("consumed_inputs");
  const Tensor& x = input_with_channels(call);
  const int spatial = rank_of(x) - 2;
  return widened(x, [&](const Tensor& wide) {
    const auto parameter = [&](int position, std::string_view what) {
      check_shape(call.input(position), {shape_of(x)[1]}, "instance_norm", what);
      return expand_dims(cast(call.input(position), wide.dtype()), axis_range(1, spatial));
    };
    const Tensor value =
        standardize(wide, axis_range(2, spatial), call.real("epsilon", 1e-5F)).value;
    return value * parameter(1, "scale") + parameter(2, "bias");
  });
}

Results translate_group_normalization(Call& call) {
  call.check_one_element_type();
  const Tensor& x = input_with_channels(call);
  const auto groups = call.required<int64_t>("num_groups");
  if (groups < 1) fail<ArgumentError>("num_groups must be positive, not {}", groups);
  // Before opset 21 there was one scale and bias for each group.
  const auto parameter = [&](int position, std::string_view what) {
    const Tensor& values = call.input(position);
    if (call.opset() >= 21) return values;
    check_shape(values, {groups}, "group_norm", what);
    return repeat(values, Size(floor_divide(shape_of(x)[1], groups)), 0);
  };
  // Any other type that it may name is no more precise than the one that is used anyway.
  constexpr int64_t double_code = 11;
  const bool wants_double = call.integer("stash_type", 1) == double_code;
  return cast(group_norm(wants_double ? cast(x, DType::Float64) : x, groups, parameter(1, "scale"),
                         parameter(2, "bias"), call.real("epsilon", 1e-5F)),
              x.dtype());
}

Results translate_lrn(Call& call) {
  return local_response_norm(input_with_channels(call), call.required<int64_t>("size"),
                             call.real("alpha", 1e-4F), call.real("beta", 0.75),
                             call.real("bias", 1));
}

Results translate_lp_normalization(Call& call) {
  check_floats(call.input(0), "lp_normalization");
  const int64_t order = call.integer("p", 2);
  if (order != 1 && order != 2) fail<ArgumentError>("p must be 1 or 2, not {}", order);
  return widened(call.input(0), [&](const Tensor& x) {
    const Tensor norm = vector_norm(x, call.integer("axis", -1), true, static_cast<double>(order));
    return where(norm == 0, 0, x / norm);
  });
}

Results translate_mean_variance_normalization(Call& call) {
  check_floats(call.input(0), "mean_variance_normalization");
  Sizes axes = call.find<Sizes>("axes").value_or(Sizes{0, 2, 3});
  if (axes.empty()) axes = listed_axes({}, rank_of(call.input(0)));
  return widened(call.input(0), [&](const Tensor& x) {
    const Tensor centered = x - mean_over(x, axes);
    return centered / (sqrt(mean_over(centered * centered, axes)) + call.real("epsilon", 1e-9F));
  });
}

}  // namespace

OperatorTable normalization_operators() {
  return {
      {"BatchNormalization", translate_batch_normalization},
      {"GroupNormalization", translate_group_normalization},
      {"InstanceNormalization", translate_instance_normalization},
      {"LRN", translate_lrn},
      {"LpNormalization", translate_lp_normalization},
      {"MeanVarianceNormalization", translate_mean_variance_normalization},
  };
}

}  // namespace plait::onnx
