#include "frontends/onnx/model_checks.h"
#include "frontends/onnx/operators.h"
#include "frontends/values.h"

// Sequences and optionals.

namespace plait::onnx {
namespace {

using namespace ops;

const Sequence& first_sequence(const Call& call) { return call.value(0).sequence(); }

Results construct_sequence(Call& call) {
  call.check_one_element_type();
  return Value(Sequence{call.inputs()});
}

Results empty_sequence(Call& call) {
  call.ignore("dtype");
  return Value(Sequence{Tensors()});
}

/// Pieces of `size` elements, and a shorter last one if any are left.
Shape sizes_of_pieces(const Expr& total, const Expr& size) {
  if (!assume_at_least(size, 1)) fail<ArgumentError>("cannot split into pieces of {}", size);
  const int64_t pieces = specialize(ceil_divide(total, size));
  if (pieces > node_limit) {
    fail<UnsupportedError>("a split into {} pieces is past the limit of {}", pieces, node_limit);
  }
  Shape sizes(pieces, size);
  if (pieces > 0) sizes.back() = total - size * (pieces - 1);
  return sizes;
}

Results split_to_sequence(Call& call) {
  const Tensor& x = call.input(0);
  const int axis = normalize_axis(call.integer("axis", 0), rank_of(x), "split");
  const bool keeps_axis = call.flag("keepdims", true);
  if (!call.has_input(1)) {
    return Value(
        unstacked(keeps_axis ? moveaxis(expand_dims(x, axis + 1), axis, 0) : moveaxis(x, axis, 0)));
  }
  const Shape given = checked_lengths(call.sizes(1));
  const bool is_one_size = rank_of(call.input(1)) == 0;
  return Value(
      Sequence{split(x, is_one_size ? sizes_of_pieces(shape_of(x)[axis], given[0]) : given, axis)});
}

Results concat_from_sequence(Call& call) {
  return concatenated(first_sequence(call), call.required<int64_t>("axis"), call.flag("new_axis"));
}

Results make_optional_value(Call& call) {
  call.ignore("type");
  return call.has_input(0) ? call.value(0) : Value();
}

Results optional_element(Call& call) {
  Value value = call.value(0);
  constexpr std::string_view absent = "an optional that is read has no element";
  if (std::holds_alternative<std::monostate>(value.contents)) fail<ArgumentError>(absent);
  require(value.is_present(), absent);
  value.presence.reset();
  return value;
}

}  // namespace

OperatorTable container_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Identity", [](Call& call) { return call.value(0); }},
      {"Optional", make_optional_value},
      {"OptionalGetElement", optional_element},
      {"OptionalHasElement",
       [](Call& call) {
         return call.has_input(0) ? call.value(0).is_present() : to_tensor(false);
       }},
      {"SequenceAt", [](Call& call) { return tensor_at(first_sequence(call), call.input(1)); }},
      {"SequenceConstruct", construct_sequence},
      {"SequenceEmpty", empty_sequence},
      {"SequenceErase",
       [](Call& call) {
         return Value(
             erased(first_sequence(call), call.optional_input(1).value_or(size_value(-1))));
       }},
      {"SequenceInsert",
       [](Call& call) {
         return Value(inserted(call.value(0).sequence_to_append_to(), call.input(1),
                               call.optional_input(2)));
       }},
      {"SequenceLength", [](Call& call) { return size_value(length_of(first_sequence(call))); }},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace plait::onnx
