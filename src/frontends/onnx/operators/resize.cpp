#include <cmath>
#include <utility>

#include "frontends/onnx/operators.h"
#include "ops/image/image.h"
#include "trace/staging.h"

namespace plait::onnx {

using namespace ops;

namespace {

Resampling read_resampling(Call& call) {
  return {
      .filter = {call.enumerator<InterpolationFilter::Kind>("mode", {"nearest", "linear", "cubic"}),
                 call.real("cubic_coeff_a", -0.75)},
      .alignment = call.enumerator<Resampling::Alignment>(
          "coordinate_transformation_mode",
          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
           "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding = call.enumerator<Resampling::Rounding>(
          "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .antialias = call.flag("antialias"),
      .exclude_outside = call.flag("exclude_outside"),
      .extrapolation = call.real("extrapolation_value", 0),
  };
}

/// Those axes are hardly ever resized.
bool is_batch_or_channel(const Tensor& x, int axis) { return axis < 2 && rank_of(x) > 3; }

std::vector<ResizedAxis> axes_by_scales(const Tensor& x, const std::vector<int>& axes,
                                        const std::vector<double>& scales) {
  if (scales.size() != axes.size()) {
    fail<ArgumentError>("expected {} scales, got [{}]", count(axes), join(scales));
  }
  return map_each(sequence(0, count(axes)), [&](int n) {
    const ResizeScale scale = scale_as_fraction(scales[n]);
    return ResizedAxis{axes[n], scaled_size(shape_of(x)[axes[n]], scale), scale};
  });
}

/// Each scale gets two symbols: the size that it leads to, and itself as a fixed-point number.
std::vector<ResizedAxis> axes_by_changing_scales(Tracer& tracer, const Tensor& x,
                                                 const std::vector<int>& axes,
                                                 const Tensor& scales) {
  // That holds every float32 from 2^-9 on exactly.
  constexpr int64_t unit = int64_t{1} << 32;
  check_shape(scales, {count(axes)}, "resize", "scales");
  const auto whole_part = [&](const Tensor& value) {
    return tracer.sizes_of(cast(value, DType::Int64))[0];
  };
  return map_each(sequence(0, count(axes)), [&](int n) -> ResizedAxis {
    const Tensor scale = cast(reindex(scales, {}, {n}), DType::Float32);
    const Expr& length = shape_of(x)[axes[n]];
    const Expr to = whole_part(cast(scale, DType::Float64) * static_cast<double>(unit));
    if (!assume_at_least(to, unit >> 30) || !assume_at_least(unit << 30, to)) {
      throw ArgumentError("a scale must be from 2^-30 to 2^30");
    }
    if (is_batch_or_channel(x, axes[n]) && assume_equal(to, unit))
      return {axes[n], length, {1, 1, true}};
    return {
        axes[n], whole_part(scale * cast(size_value(length), DType::Float32)), {to, unit, true}};
  });
}

std::vector<ResizedAxis> axes_by_scales_input(const Call& call, const std::vector<int>& axes,
                                              int position) {
  const Tensor& scales = call.input(position);
  check_floats(scales, "resize");
  check_rank(element_count(shape_of(scales)).constant().value_or(0));
  if (!Tracer::is_fixed(scales)) {
    return axes_by_changing_scales(call.tracer(), call.input(0), axes, scales);
  }
  const Array values = call.tracer().value_of(scales);
  return axes_by_scales(call.input(0), axes,
                        map_each(sequence(0, static_cast<int>(values.size())),
                                 [&](int n) { return values.at(n).real(); }));
}

/// ONNX Runtime and PyTorch copy a tensor whose scales are too near 1 to change any size. With
/// antialiasing, ONNX Runtime does so for each axis alone.
void note_growth(std::vector<ResizedAxis>& targets, const Tensor& x, bool antialias) {
  const auto growth = [&](const ResizedAxis& target) -> Expr {
    const Expr change = target.size - shape_of(x)[target.axis];
    if (!target.scale.to.constant()) return maximum(change, -change);
    return target.scale.to.offset() / target.scale.from.offset() == 1 ? change : 1;
  };
  Expr total = 0;
  for (const ResizedAxis& target : targets) total = total + growth(target);
  for (ResizedAxis& target : targets) target.growth = antialias ? growth(target) : total;
}

std::vector<ResizedAxis> axes_by_sizes(const Tensor& x, const std::vector<int>& axes,
                                       const Shape& sizes, std::string_view policy) {
  if (sizes.size() != axes.size()) {
    fail<ArgumentError>("expected {} sizes, got [{}]", count(axes), join(sizes));
  }
  std::vector<ResizedAxis> targets = map_each(sequence(0, count(axes)), [&](int n) {
    return ResizedAxis{axes[n], sizes[n], {sizes[n], shape_of(x)[axes[n]]}};
  });
  if (policy == "stretch" || targets.empty()) return targets;
  ResizeScale common = targets[0].scale;
  for (const ResizedAxis& target : targets) {
    const Expr excess = common.to * target.scale.from - target.scale.to * common.from;
    if (!assume_at_least(policy == "not_larger" ? -excess : excess, 0)) common = target.scale;
  }
  for (ResizedAxis& target : targets) {
    target.size = floor_divide(target.scale.from * common.to * 2 + common.from, common.from * 2);
    target.scale = common;
  }
  return targets;
}

/// The regions stay data. Only a constant one is seen to be the whole of its axis.
void add_resize_regions(std::vector<ResizedAxis>& targets, const Tensor& roi) {
  const int axes = count(targets);
  check_floats(roi, "resize");
  check_shape(roi, {Expr(axes) * 2}, "resize", "roi");
  const auto end = [&](int n) { return cast(squeeze(narrow(roi, 0, n, 1), 0), DType::Float64); };
  for (int n = 0; n < axes; ++n) {
    const bool is_whole = as<Constant>(roi) != nullptr && array_of(roi).at(n).real() == 0 &&
                          array_of(roi).at(axes + n).real() == 1;
    if (!is_whole) targets[n].region = {end(n), end(axes + n)};
  }
}

Tensor resize_changed_axes(const Tensor& x, std::vector<ResizedAxis> targets,
                           const Resampling& resampling) {
  if (!targets.empty() && targets[0].scale.is_rounded &&
      resampling.alignment != Resampling::Alignment::Crop) {
    note_growth(targets, x, resampling.antialias);
  }
  std::erase_if(targets, [&](const ResizedAxis& target) {
    if (target.growth == 0) return true;
    const Expr change = target.scale.to - target.scale.from;
    // A list of sizes may spell the batch and the channels otherwise than the input does.
    const bool is_likely_kept = is_batch_or_channel(x, target.axis) && !depends_on_data(change);
    return target.region.empty() && (is_likely_kept ? assume_equal(change, 0) : change == 0);
  });
  return resample_axes(x, std::move(targets), resampling);
}

std::vector<double> read_upsample_scales(Call& call) {
  if (call.opset() >= 7) return call.required<std::vector<double>>("scales");
  return {1, 1, call.required<double>("height_scale"), call.required<double>("width_scale")};
}

/// Upsample, and Resize in opset 10.
Results translate_upsample(Call& call) {
  using enum InterpolationFilter::Kind;
  const Tensor& x = call.input(0);
  const bool is_nearest = call.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  const std::vector<int> axes = sequence(0, rank_of(x));
  return resize_changed_axes(x,
                             call.opset() >= 9
                                 ? axes_by_scales_input(call, axes, 1)
                                 : axes_by_scales(x, axes, read_upsample_scales(call)),
                             {.filter = {is_nearest ? Nearest : Linear}});
}

Results translate_resize(Call& call) {
  if (call.opset() < 11) return translate_upsample(call);
  const Tensor& x = call.input(0);
  const Resampling resampling = read_resampling(call);
  const std::string policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::vector<int> axes = normalize_axes(
      call.find<Sizes>("axes").value_or(listed_axes({}, rank_of(x))), rank_of(x), "resize");
  // In opset 11 an input could not be left out, and was empty instead.
  const auto is_given = [&](int position) {
    return call.has_input(position) &&
           assume_at_least(element_count(shape_of(call.input(position))), 1);
  };
  const bool has_scales = is_given(2);
  if (has_scales == is_given(3)) throw ArgumentError("expected either scales or sizes");
  std::vector<ResizedAxis> targets =
      has_scales ? axes_by_scales_input(call, axes, 2)
                 : axes_by_sizes(x, axes, checked_shape(call.shape(3), "resize"), policy);
  if (call.has_input(1) && resampling.alignment == Resampling::Alignment::Crop) {
    add_resize_regions(targets, call.input(1));
  }
  return resize_changed_axes(x, std::move(targets), resampling);
}

}  // namespace

OperatorTable resize_operators() {
  return {{"Resize", translate_resize}, {"Upsample", translate_upsample}};
}

}  // namespace plait::onnx
