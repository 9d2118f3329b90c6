#include "frontends/onnx/operators.h"
#include "graph/known_values.h"

// The operators that reshape, join, cut and pad.

namespace plait::onnx {

using namespace ops;

namespace {

/// A size from data may be 0 without meaning a copy, for as long as the copy would be 0 too.
bool means_copy(const Expr& size, const Expr& copied) {
  if (!depends_on_data(size)) return !assume_at_least(size, 1);
  return !assume_equal((1 - minimum(size, 1)) * copied, 0);
}

Results translate_reshape(Call& call) {
  const Shape& source = shape_of(call.input(0));
  Shape shape = call.has_input(1) ? call.shape(1) : call.required_list("shape", 1);
  const bool zero_copies = !call.flag("allowzero");
  for (int axis = 0; axis < count(shape); ++axis) {
    Expr& size = shape[axis];
    if (axis < count(source) && size == source[axis]) continue;
    if (!assume_at_least(size, 0)) {
      size = specialize(size);
    } else if (zero_copies && axis < count(source) && means_copy(size, source[axis])) {
      size = source[axis];
    }
  }
  return reshape(call.input(0), shape);
}

Results translate_flatten(Call& call) {
  const Shape& shape = shape_of(call.input(0));
  const int64_t axis = call.integer("axis", 1);
  const int split =
      axis == count(shape) ? count(shape) : normalize_axis(axis, count(shape), "flatten");
  return reshape(call.input(0), {element_count(part(shape, 0, split)),
                                 element_count(part(shape, split, count(shape)))});
}

Results transpose(Call& call) {
  const std::optional<Sizes> order = call.find<Sizes>("perm");
  return permute_dims(call.input(0), order ? Axes(*order) : Axes());
}

Results translate_squeeze(Call& call) {
  const std::optional<Sizes> axes = call.axes(1);
  return squeeze(call.input(0), axes && !axes->empty() ? Axes(*axes) : Axes());
}

Results translate_unsqueeze(Call& call) {
  const std::optional<Sizes> axes = call.axes(1);
  if (!axes) throw FormatError("the list \"axes\" is missing");
  return expand_dims(call.input(0), *axes);
}

Results expand(Call& call) {
  const Tensor& x = call.input(0);
  return broadcast_together({x, full(call.shape(1), scalar_like(x, 0))}, "expand")[0];
}

Results translate_split(Call& call) {
  const Tensor& x = call.input(0);
  const int axis = normalize_axis(call.integer("axis", 0), rank_of(x), "split");
  if (call.integer("num_outputs", call.output_count()) != call.output_count() ||
      call.output_count() == 0) {
    throw FormatError("num_outputs is not the number of outputs");
  }
  const std::optional<Shape> listed = call.list("split", 1);
  if (listed && !listed->empty()) {
    if (count(*listed) != call.output_count()) {
      throw FormatError("there must be one size for each output");
    }
    return split(x, checked_lengths(*listed), axis);
  }
  const Expr& total = shape_of(x)[axis];
  Shape sizes(call.output_count(), ceil_divide(total, call.output_count()));
  if (call.opset() >= 18) sizes.back() = total - sizes[0] * (call.output_count() - 1);
  return split(x, sizes, axis);
}

Results translate_concat(Call& call) {
  call.check_one_element_type();
  return concat(call.inputs(),
                call.opset() < 4 ? call.integer("axis", 1) : call.required<int64_t>("axis"));
}

Results translate_tile(Call& call) {
  const Shape repeats = call.shape(1);
  if (count(repeats) != rank_of(call.input(0))) {
    fail<ArgumentError>("tile: [{}] is not a count for each axis of {}", join(repeats),
                        type_of(call.input(0)));
  }
  return tile(call.input(0), repeats);
}

/// The starts or the ends, each as an int64 of rank 0.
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

/// A mode other than "constant" repeats only what the negative counts leave.
Tensor pad_with_own_elements(const Tensor& x, Shape before, Shape after, const std::string& mode) {
  std::vector<std::pair<Size, Size>> widths;
  const auto take_growth = [](Expr& amount) {
    const Expr growth = maximum(amount, 0);
    amount = amount - growth;
    return Size(growth);
  };
  widths.reserve(before.size());
  for (int axis = 0; axis < rank_of(x); ++axis) {
    widths.emplace_back(take_growth(before[axis]), take_growth(after[axis]));
  }
  static const std::map<std::string, std::string> names{
      {"reflect", "reflect"}, {"edge", "replicate"}, {"wrap", "circular"}};
  return plait::pad(pad(x, before, after, scalar_like(x, 0)), widths, names.at(mode));
}

Results translate_padding(Call& call) {
  const Tensor& x = call.input(0);
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape amounts = call.required_list(call.opset() < 2 ? "paddings" : "pads", 1);
  const std::vector<int> axes =
      normalize_axes(call.axes(3).value_or(listed_axes({}, rank_of(x))), rank_of(x), "pad");
  if (amounts.size() != 2 * axes.size()) {
    throw ArgumentError("pads must have two counts for each axis");
  }
  Shape before(rank_of(x));
  Shape after(rank_of(x));
  for (int n = 0; n < count(axes); ++n) {
    before[axes[n]] = amounts[n];
    after[axes[n]] = amounts[n + count(axes)];
  }
  const Tensor fill = call.optional_input(2).value_or(scalar_like(x, call.real("value", 0)));
  return mode == "constant" ? pad(x, before, after, fill)
                            : pad_with_own_elements(x, before, after, mode);
}

Results translate_center_crop_pad(Call& call) {
  const Tensor& x = call.input(0);
  const Shape sizes = checked_shape(call.shape(1), "center_crop_pad");
  const std::vector<int> axes = normalize_axes(
      call.find<Sizes>("axes").value_or(listed_axes({}, rank_of(x))), rank_of(x), "pad");
  if (sizes.size() != axes.size()) throw ArgumentError("shape must have one size for each axis");
  Shape before(rank_of(x));
  Shape after(rank_of(x));
  for (int n = 0; const int axis : axes) {
    const Expr growth = sizes[n++] - shape_of(x)[axis];
    before[axis] = floor_divide(maximum(growth, 0), 2) - floor_divide(maximum(-growth, 0), 2);
    after[axis] = growth - before[axis];
  }
  return pad(x, before, after, scalar_like(x, 0));
}

}  // namespace

OperatorTable shape_operators() {
  return {
      {"CenterCropPad", translate_center_crop_pad},
      {"Concat", translate_concat},
      {"Expand", expand},
      {"Flatten", translate_flatten},
      {"Pad", translate_padding},
      {"Reshape", translate_reshape},
      {"Slice", translate_slice},
      {"Split", translate_split},
      {"Squeeze", translate_squeeze},
      {"Tile", translate_tile},
      {"Transpose", transpose},
      {"Unsqueeze", translate_unsqueeze},
  };
}

}  // namespace plait::onnx
