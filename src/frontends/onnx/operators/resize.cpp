#include <cmath>
#include <utility>

#include "frontends/onnx/operators.h"
#include "ops/image/image.h"
#include "trace/staging.h"

namespace plait::onnx {

using namespace ops;

namespace {

constexpr int float32_digits = 24;
/// A longer formula gets a symbol, since each further Resize would multiply its length.
constexpr int64_t scaled_size_complexity_limit = 100;

/// A product between 2^e and 2^(e+1) rounds up to a whole number that is within 2^(e-24) of it. So
/// that margin is added before the floor, in one step for each e. The steps end at 2^23, past which
/// float32 has no fractions and its rounding would drop or invent elements.
Expr floor_of_rounded_product(const Expr& size, int64_t to, int64_t from) {
  Expr numerator = size * to;
  int64_t margin = 0;
  for (int e = 0; e < float32_digits - 1; ++e) {
    const double power = std::ldexp(static_cast<double>(from), e);
    const auto wider = static_cast<int64_t>(std::ldexp(power, -float32_digits));
    const auto threshold = static_cast<int64_t>(std::ceil(power / static_cast<double>(to)));
    if (wider == margin) continue;
    numerator = numerator + minimum(floor_divide(size, threshold), 1) * (wider - margin);
    margin = wider;
  }
  return floor_divide(numerator, from);
}

/// The first convergent of to / from that rounds to the same float32, such as 7 / 10.
std::pair<int64_t, int64_t> intended_fraction(int64_t to, int64_t from) {
  const auto as_float = [](const std::pair<int64_t, int64_t>& fraction) {
    return static_cast<float>(static_cast<double>(fraction.first) /
                              static_cast<double>(fraction.second));
  };
  const float scale = as_float({to, from});
  std::pair<int64_t, int64_t> earlier{0, 1};
  std::pair<int64_t, int64_t> latest{1, 0};
  do {
    const int64_t whole = to / from;
    earlier = std::exchange(
        latest, {whole * latest.first + earlier.first, whole * latest.second + earlier.second});
    to = std::exchange(from, to % from);
  } while (as_float(latest) != scale);
  return latest;
}

/// A float32 as the fraction that it is exactly, whose denominator is a power of two.
ResizeScale scale_as_fraction(double scale) {
  if (std::isnan(scale) || scale < 0x1p-30 || scale > 0x1p30) {
    fail<ArgumentError>("a scale must be from 2^-30 to 2^30, not {}", scale);
  }
  double numerator = static_cast<float>(scale);
  int64_t denominator = 1;
  for (; numerator != std::floor(numerator); numerator *= 2) denominator *= 2;
  return {static_cast<int64_t>(numerator), denominator, true};
}

/// The floor of the float32 product of `size` and such a scale, as ONNX Runtime computes it. The
/// rounding matters: 640 times float32 0.7 is just under 448, and rounds to it.
Expr scaled_size(const Expr& size, const ResizeScale& scale) {
  const int64_t to = scale.to.offset();
  const int64_t from = scale.from.offset();
  if (to == 1) return floor_divide(size, from);
  Expr rounded = floor_of_rounded_product(size, to, from);
  if (rounded.constant()) return rounded;
  // Nearly always a short formula gives the same, and the algebra can reason about that one.
  if (!Assumptions::current().is_for_sole_specialization() && !depends_on_data(size)) {
    const auto [numerator, denominator] = intended_fraction(to, from);
    Expr intended = floor_divide(size * numerator, denominator);
    if (assume_equal(rounded, intended)) return intended;
  }
  if (rounded.complexity() <= scaled_size_complexity_limit) return rounded;
  return bind_size(ops::size_value(rounded));
}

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
