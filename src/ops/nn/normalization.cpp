#include "ops/nn/normalization.h"

#include <limits>

#include "ops/core/core.h"
#include "ops/nn/windows.h"

namespace plait {

using namespace ops;

namespace {

Tensor inverse_root_mean_square(const Tensor& x, const Sizes& axes, double epsilon) {
  return reciprocal(sqrt(mean_over(x * x, axes) + epsilon));
}

/// The gradient of an operator along one axis, from its result and that result's cotangent.
using RowRule = Tensor (*)(const Tensor& result, const Tensor& cotangent, int axis);

/// A composite that computes in float32 at least, and keeps only its result for the backward pass.
Tensor row_operator(std::string_view name, const Tensor& x, int64_t axis,
                    Tensor (*function)(const Tensor& x, int axis), RowRule rule) {
  check_floats(x, name);
  const int along = normalize_axis(axis, rank_of(x), name);
  const auto definition = [&](const Tensors& operands) -> Tensors {
    return {cast(function(widen(operands[0]), along), x.dtype())};
  };
  const auto derivative = [rule, along,
                           name = text("{}_backward", name)](const Backward& backward) {
    const auto gradient = [&](const Tensors& all) -> Tensors {
      return {cast(rule(widen(all[0]), widen(all[1]), along), all[0].dtype())};
    };
    return composite(name, AlongAxis{along}, {backward.results[0], backward.cotangents[0]},
                     gradient);
  };
  return composite(std::string(name), AlongAxis{along}, {x}, definition, {}, derivative)[0];
}

Expr count_over(const Tensor& x, const Sizes& axes) {
  return element_count(map_each(normalize_axes(axes, rank_of(x), "norm"),
                                [&](int axis) { return shape_of(x)[axis]; }));
}

/// The gradient needs only the input and the two statistics, and two sums over each row.
Tensor standardize_gradient(const Backward& backward, const Sizes& axes) {
  const Tensor& x = backward.inputs[0];
  const Tensor& factor = backward.results[2];
  const Tensor value = (widen(x) - backward.results[1]) * factor;
  const Tensor terms = cast(size_value(count_over(x, axes)), factor.dtype());
  std::optional<Tensor> total;
  const auto add = [&](const Tensor& term) { total = total ? *total + term : term; };
  if (Node::is_set(backward.cotangents[0])) {
    const Tensor cotangent = widen(backward.cotangents[0]);
    add((cotangent - mean_over(cotangent, axes) - value * mean_over(cotangent * value, axes)) *
        factor);
  }
  if (Node::is_set(backward.cotangents[1])) add(backward.cotangents[1] / terms);
  if (Node::is_set(backward.cotangents[2])) {
    add(value * -(backward.cotangents[2] * factor * factor / terms));
  }
  return total ? cast(broadcast_to(*total, shape_of(x)), x.dtype()) : Tensor();
}

/// The part of a norm that follows the statistics: a scale and a shift with `shape`, which
/// `trailing` more axes of the input follow.
struct Affine {
  /// A parameter of that shape, ready to combine with `value`.
  Tensor spread(const Tensor& parameter, const Tensor& value, std::string_view what) const {
    check_floats(parameter, name);
    check_shape(parameter, shape, name, what);
    return expand_dims(cast(parameter, value.dtype()), axis_range(count(shape), trailing));
  }

  Tensor operator()(Tensor value, const std::optional<Tensor>& weight,
                    const std::optional<Tensor>& bias) const {
    if (weight) value = value * spread(*weight, value, "weight");
    return bias ? value + spread(*bias, value, "bias") : value;
  }

  std::string_view name;
  Shape shape;
  int trailing = 0;
};

Affine per_channel(const Tensor& x, std::string_view name) {
  check_floats(x, name);
  if (rank_of(x) < 2) {
    fail<ArgumentError>("{}: expected [batch, channels, ...], got {}", name, type_of(x));
  }
  return {name, {shape_of(x)[1]}, rank_of(x) - 2};
}

/// The last axes of `x`, which must have `shape`.
Sizes last_axes(const Tensor& x, const Shape& shape, std::string_view name) {
  check_floats(x, name);
  const int first = rank_of(x) - count(shape);
  if (shape.empty() || first < 0 ||
      !std::ranges::equal(part(shape_of(x), first, rank_of(x)), shape, assume_equal)) {
    fail<ArgumentError>("{}: {} does not end in the normalized shape [{}]", name, type_of(x),
                        join(shape));
  }
  return axis_range(first, count(shape));
}

/// Standardizes by the batch's own statistics, and moves the running ones towards them.
Tensor standardize_batch(const Tensor& x, const Variables& running, double momentum, double eps) {
  const Sizes axes = joined({0}, axis_range(2, rank_of(x) - 2));
  const Expr samples = count_over(x, axes);
  if (!assume_at_least(samples, 2)) {
    if (assume_equal(samples, 0)) return x;
    fail<ArgumentError>("batch_norm: training needs more than one value for each channel, got {}",
                        type_of(x));
  }
  const Standardized batch = standardize(x, axes, eps);
  if (running.empty()) return batch.value;
  const Tensor centered = x - batch.mean;
  const Tensor unbiased =
      sum_over(centered * centered, axes) / cast(size_value(samples - 1), x.dtype());
  assign(running, {moving_average(running[0], squeeze(batch.mean, axes), momentum),
                   moving_average(running[1], squeeze(unbiased, axes), momentum)});
  return batch.value;
}

}  // namespace

Tensor ops::log_partition(const Tensor& shifted, int axis) {
  // The largest term is exactly 1. Adding it up with the rest would round a tiny rest away.
  const Tensor zero = scalar_like(shifted, 0);
  const Tensor is_largest = equal(shifted, zero);
  const Tensor ties = sum_over(cast(is_largest, shifted.dtype()), {axis}) + -1;
  const Tensor rest = sum_over(where(is_largest, zero, exp(shifted)), {axis});
  return elementwise(MapOp::Log1p, {ties + rest});
}

Standardized ops::standardize(const Tensor& x, const Sizes& axes, double epsilon) {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    const Tensor wide = widen(operands[0]);
    const Tensor center = mean_over(wide, axes);
    // Two passes, because the mean of squares less the squared mean would cancel.
    const Tensor centered = wide - center;
    const Tensor factor = inverse_root_mean_square(centered, axes, epsilon);
    return {cast(centered * factor, x.dtype()), center, factor};
  };
  const CompositeAttributes attributes = NormAttributes{axes, epsilon};
  const auto derivative = [axes, attributes](const Backward& backward) -> Tensors {
    const Tensors& given = backward.cotangents;
    if (!Node::is_set(given[0]) || Node::is_set(given[1]) || Node::is_set(given[2])) {
      return {standardize_gradient(backward, axes)};
    }
    const auto gradient = [&](const Tensors& all) -> Tensors {
      return {standardize_gradient({{all[0]}, {{}, all[1], all[2]}, {all[3], {}, {}}, {}}, axes)};
    };
    return composite("standardize_backward", attributes,
                     {backward.inputs[0], backward.results[1], backward.results[2], given[0]},
                     gradient);
  };
  const Tensors results = composite("standardize", attributes, {x}, definition, {}, derivative);
  return {results[0], results[1], results[2]};
}

Standardized ops::rms_normalize(const Tensor& x, const Sizes& axes, double epsilon) {
  const Tensor wide = widen(x);
  const Tensor factor = inverse_root_mean_square(wide, axes, epsilon);
  return {cast(wide * factor, x.dtype()), zeros_like(factor), factor};
}

Tensor ops::instance_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          double epsilon) {
  const Affine affine = per_channel(x, "instance_norm");
  const Tensor value = standardize(widen(x), axis_range(2, affine.trailing), epsilon).value;
  return cast(affine(value, weight, bias), x.dtype());
}

Tensor ops::folded_batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const Tensor& mean, const Tensor& variance, double epsilon) {
  const Affine affine = per_channel(x, "batch_norm");
  const Tensor wide = widen(x);
  const auto spread = [&](const Tensor& vector, std::string_view what) {
    return expand_dims(affine.spread(vector, wide, what), 0);
  };
  const Tensor factor = spread(weight, "weight") / sqrt(spread(variance, "variance") + epsilon);
  return cast(wide * factor + (spread(bias, "bias") - spread(mean, "mean") * factor), x.dtype());
}

Tensors ops::batch_norm_with_statistics(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                        double epsilon) {
  const Affine affine = per_channel(x, "batch_norm");
  const Sizes axes = joined({0}, axis_range(2, affine.trailing));
  const Standardized batch = standardize(widen(x), axes, epsilon);
  return {cast(affine(batch.value, weight, bias), x.dtype()), squeeze(batch.mean, axes),
          squeeze(mean_over(square(widen(x) - batch.mean), axes), axes)};
}

Tensor ops::moving_average(const Tensor& running, const Tensor& batch, double momentum) {
  return cast(cast(running, batch.dtype()) * (1 - momentum) + batch * momentum, running.dtype());
}

Tensor softmax(const Tensor& x, int64_t axis) {
  const auto function = [](const Tensor& wide, int along) {
    const Tensor weights = exp(wide - max_over(wide, {along}));
    return weights / sum_over(weights, {along});
  };
  const auto rule = [](const Tensor& result, const Tensor& cotangent, int along) {
    return result * (cotangent - sum_over(cotangent * result, {along}));
  };
  return row_operator(softmax_name, x, axis, function, rule);
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  const auto function = [](const Tensor& wide, int along) {
    const Tensor shifted = wide - max_over(wide, {along});
    return shifted - log_partition(shifted, along);
  };
  const auto rule = [](const Tensor& result, const Tensor& cotangent, int along) {
    return cotangent - exp(result) * sum_over(cotangent, {along});
  };
  return row_operator("log_softmax", x, axis, function, rule);
}

Tensor layer_norm(const Tensor& x, const SizeList& normalized_shape,
                  const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  double eps) {
  const Affine affine{"layer_norm", to_formulas(normalized_shape)};
  const Sizes axes = last_axes(x, affine.shape, affine.name);
  return cast(affine(standardize(widen(x), axes, eps).value, weight, bias), x.dtype());
}

Tensor rms_norm(const Tensor& x, const SizeList& normalized_shape,
                const std::optional<Tensor>& weight, std::optional<double> eps) {
  const Affine affine{"rms_norm", to_formulas(normalized_shape)};
  const Sizes axes = last_axes(x, affine.shape, affine.name);
  const double epsilon =
      eps.value_or(x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                               : std::numeric_limits<float>::epsilon());
  return cast(affine(rms_normalize(widen(x), axes, epsilon).value, weight, {}), x.dtype());
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps) {
  const Affine affine = per_channel(x, "group_norm");
  const Shape& shape = shape_of(x);
  if (num_groups < 1 || !assume_equal(modulo(shape[1], num_groups), 0)) {
    fail<ArgumentError>("group_norm: {} groups do not divide the channels of {}", num_groups,
                        type_of(x));
  }
  const Shape grouped =
      joined({shape[0], num_groups, floor_divide(shape[1], num_groups)}, spatial_shape(x));
  const Tensor value =
      standardize(reshape(widen(x), grouped), axis_range(2, rank_of(x) - 1), eps).value;
  return cast(affine(reshape(value, shape), weight, bias), x.dtype());
}

Tensor batch_norm(const Tensor& x, const std::optional<Variable>& running_mean,
                  const std::optional<Variable>& running_var, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, bool training, double momentum, double eps) {
  const Affine affine = per_channel(x, "batch_norm");
  if (running_mean.has_value() != running_var.has_value() || (!training && !running_mean)) {
    fail<ArgumentError>("batch_norm: expected both running statistics, or in training neither");
  }
  // A call that is refused must not have moved the statistics.
  const Tensor wide = widen(x);
  affine(wide, weight, bias);
  Variables running;
  Tensor value;
  if (running_mean) {
    running = {*running_mean, *running_var};
    const Tensor center = affine.spread(*running_mean, wide, "running mean");
    const Tensor spread = affine.spread(*running_var, wide, "running variance");
    value = (wide - center) * reciprocal(sqrt(spread + eps));
  }
  if (training) value = standardize_batch(wide, running, momentum, eps);
  return cast(affine(value, weight, bias), x.dtype());
}

}  // namespace plait
