#include "base/text.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "ops/core/core.h"

namespace plait::onnx {
namespace {

using namespace ops;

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

}  // namespace

OperatorTable shape_operators() {
  return {
      {"Concat", translate_concat},       {"Expand", expand},
      {"Flatten", translate_flatten},     {"Reshape", translate_reshape},
      {"Split", translate_split},         {"Squeeze", translate_squeeze},
      {"Tile", translate_tile},           {"Transpose", transpose},
      {"Unsqueeze", translate_unsqueeze},
  };
}

}  // namespace plait::onnx
