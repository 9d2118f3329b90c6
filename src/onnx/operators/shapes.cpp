#include "base/text.h"
#include "onnx/operators.h"
#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/views.h"

namespace plait::onnx {
namespace {

using namespace ops;

Shape required_list(Call& call, std::string_view name, int position) {
  const std::optional<Shape> values = call.list(name, position);
  if (!values) fail<FormatError>("the list {} is missing", quote(name));
  return *values;
}

Results translate_reshape(Call& call) {
  const Shape& source = shape_of(call.input(0));
  Shape shape = call.sizes(1);
  const bool zero_copies = !call.flag("allowzero");
  for (int axis = 0; axis < count(shape); ++axis) {
    Expr& size = shape[axis];
    if (axis < count(source) && size == source[axis]) continue;
    if (!assume_at_least(size, 0)) {
      size = specialize(size);
    } else if (zero_copies && axis < count(source) && !assume_at_least(size, 1)) {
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
  return expand_dims(call.input(0), map_each(required_list(call, "axes", 1), specialize));
}

Results expand(Call& call) {
  const Tensor& x = call.input(0);
  return broadcast_together({x, full(call.sizes(1), scalar_like(x, 0))}, "expand")[0];
}

Results translate_slice(Call& call) {
  Tensor x = call.input(0);
  const Shape starts = required_list(call, "starts", 1);
  const Shape ends = required_list(call, "ends", 2);
  const Sizes axes = call.axes(3).value_or(listed_axes({}, count(starts)));
  const Sizes steps = call.has_input(4) ? call.integers(4) : Sizes(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    throw ArgumentError("starts, ends, axes and steps must have one length");
  }
  for (int n = 0; const int axis : normalize_axes(axes, rank_of(x), "slice")) {
    x = slice(x, axis, starts[n], ends[n], steps[n]);
    ++n;
  }
  return x;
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
    return split(x, *listed, axis);
  }
  const Expr& total = shape_of(x)[axis];
  Shape sizes(call.output_count(), ceil_divide(total, call.output_count()));
  if (call.opset() >= 18) sizes.back() = total - sizes[0] * (call.output_count() - 1);
  return split(x, sizes, axis);
}

Results translate_pad(Call& call) {
  const Tensor& x = call.input(0);
  call.choice("mode", {"constant"});
  const Shape counts = required_list(call, "pads", 1);
  const std::vector<int> axes =
      normalize_axes(call.axes(3).value_or(listed_axes({}, rank_of(x))), rank_of(x), "pad");
  if (counts.size() != 2 * axes.size()) {
    throw ArgumentError("pads must have two counts for each axis");
  }
  Shape before(rank_of(x));
  Shape after(rank_of(x));
  for (int n = 0; n < count(axes); ++n) {
    before[axes[n]] = counts[n];
    after[axes[n]] = counts[n + count(axes)];
  }
  return pad(x, before, after,
             call.has_input(2) ? call.input(2) : scalar_like(x, call.real("value", 0)));
}

Results translate_concat(Call& call) {
  call.check_one_element_type();
  return concat(call.inputs(), call.required<int64_t>("axis"));
}

Results translate_tile(Call& call) {
  const Shape repeats = call.sizes(1);
  if (count(repeats) != rank_of(call.input(0))) {
    fail<ArgumentError>("tile: [{}] is not a count for each axis of {}", join(repeats),
                        type_of(call.input(0)));
  }
  return tile(call.input(0), repeats);
}

Translation lookup(const std::function<Tensor(const Tensor&, const Tensor&, int64_t)>& function,
                   std::string_view attribute) {
  return [=](Call& call) {
    return function(call.input(0), call.input(1), call.integer(attribute, 0));
  };
}

}  // namespace

OperatorTable shape_operators() {
  return {
      {"Concat", translate_concat},
      {"Expand", expand},
      {"Flatten", translate_flatten},
      {"Gather", lookup(take, "axis")},
      {"GatherElements", lookup(gather_elements, "axis")},
      {"GatherND", lookup(gather_nd, "batch_dims")},
      {"Pad", translate_pad},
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
