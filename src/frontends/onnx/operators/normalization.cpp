#include "ops/nn/normalization.h"

#include "frontends/onnx/operators.h"
#include "ops/nn/windows.h"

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
  const Shape& shape = shape_of(call.input(0));
  Tensor x = count(shape) == 1 ? expand_dims(call.input(0), 1) : input_with_channels(call);
  const double epsilon = call.real("epsilon", 1e-5F);
  const double momentum = 1 - call.real("momentum", 0.9F);
  const bool is_training = is_batch_norm_training(call);
  call.ignore("consumed_inputs");
  // Exporters have written spatial=0 beside parameters that have one value for each channel.
  const bool is_per_element = call.opset() < 9 && !call.flag("spatial", true) &&
                              (is_training || rank_of(call.input(1)) > 1);
  const Shape channels = part(shape_of(x), 1, is_per_element ? rank_of(x) : 2);
  if (is_per_element) x = flatten(x, 1);
  const Tensors given = map_each(sequence(1, 5), [&](int position) {
    check_floats(call.input(position), "batch_norm");
    constexpr std::array roles{"scale", "bias", "mean", "variance"};
    return flatten(with_shape(call.input(position), channels, "batch_norm", roles[position - 1]));
  });
  if (!is_training) {
    return reshape(folded_batch_norm(x, given[0], given[1], given[2], given[3], epsilon), shape);
  }
  const Tensors batch = batch_norm_with_statistics(x, given[0], given[1], epsilon);
  const Tensors statistics{moving_average(given[2], batch[1], momentum),
                           moving_average(given[3], batch[2], momentum), batch[1], batch[2]};
  Tensors results{reshape(batch[0], shape)};
  for (const Tensor& statistic : part(statistics, 0, call.opset() >= 14 ? 2 : 4)) {
    results.push_back(reshape(cast(statistic, given[2].dtype()), channels));
  }
  return results;
}

Results translate_instance_normalization(Call& call) {
  call.check_one_element_type();
  call.ignore("consumed_inputs");
  return instance_norm(call.input(0), call.input(1), call.input(2), call.real("epsilon", 1e-5F));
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

Sizes normalized_axes(Call& call) {
  const int rank = rank_of(call.input(0));
  const int first = normalize_axis(call.integer("axis", -1), rank, "norm");
  return axis_range(first, rank - first);
}

DType norm_stash_type(Call& call) {
  const DType dtype = element_type(call.integer("stash_type", 1));
  if (is_float(dtype)) return dtype;
  fail<ArgumentError>("stash_type must be a float type, not {}", dtype_name(dtype));
}

/// Statistics are always computed in float32 at least, so only a wider type changes the work.
Tensor in_stash_precision(const Tensor& x, DType stash) {
  return stash == DType::Float64 ? cast(x, stash) : x;
}

Results translate_layer_normalization(Call& call) {
  const Tensor& x = float_input(call);
  const DType stash = norm_stash_type(call);
  const auto [value, mean, inverse_deviation] =
      standardize(in_stash_precision(x, stash), normalized_axes(call), call.real("epsilon", 1e-5F));
  Tensor result = cast(value, x.dtype()) * broadcast_to(call.input(1), shape_of(x));
  if (call.has_input(2)) result = result + broadcast_to(call.input(2), shape_of(x));
  return Tensors{result, cast(mean, stash), cast(inverse_deviation, stash)};
}

Results translate_rms_normalization(Call& call) {
  const Tensor x = in_stash_precision(float_input(call), norm_stash_type(call));
  const Tensor value = rms_normalize(x, normalized_axes(call), call.real("epsilon", 1e-5F)).value;
  return cast(value, call.input(1).dtype()) * broadcast_to(call.input(1), shape_of(x));
}

Results translate_simplified_layer_norm(Call& call) {
  const Tensor x = computed_floats(call.input(0));
  const DType stash = element_type(call.integer("stash_type", 1));
  const Standardized norm = rms_normalize(x, normalized_axes(call), call.real("epsilon", 1e-5F));
  const Tensor result = norm.value * broadcast_to(computed_floats(call.input(1)), shape_of(x));
  return Tensors{cast(result, call.input(1).dtype()), cast(norm.inverse_deviation, stash)};
}

}  // namespace

OperatorTable normalization_operators() {
  return {
      {"BatchNormalization", translate_batch_normalization},
      {"GroupNormalization", translate_group_normalization},
      {"InstanceNormalization", translate_instance_normalization},
      {"LRN", translate_lrn},
      {"LayerNormalization", translate_layer_normalization},
      {"LpNormalization", translate_lp_normalization},
      {"MeanVarianceNormalization", translate_mean_variance_normalization},
      {"RMSNormalization", translate_rms_normalization},
      // ONNX Runtime registers this one in the default domain.
      {"SimplifiedLayerNormalization", translate_simplified_layer_norm},
  };
}

}  // namespace plait::onnx
