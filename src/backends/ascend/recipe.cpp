#include "backends/ascend/recipe.h"

#include "backends/ascend/recipes/arithmetic.h"

namespace plait::ascend {

void Recipe::run(Npu& device, std::span<std::byte* const> arguments, const DeviceCall& call) const {
  const auto address = [&](const Buffer& buffer) {
    return buffer.argument ? arguments[*buffer.argument]
                           : call.scratch + evaluate(buffer.scratch_offset, call.symbols);
  };
  const Invocation invocation(device, call.symbols, map_each(buffers, address), &call);
  for (const auto& instruction : instructions) instruction(invocation);
}

/// The first phase does not follow addresses, so one small block serves for all.
void Recipe::rehearse(Npu& device, const Sizes& symbols) const {
  if (has_tied_sizes) return;
  const Memory block = device.allocate(1);
  const Invocation invocation(device, symbols, std::vector(buffers.size(), block.get()), nullptr);
  for (const auto& instruction : instructions) instruction(invocation);
}

View Writer::add_buffer(const Place& place) {
  places_.push_back(place);
  const auto& [dtype, shape] = place.type;
  return {count(places_) - 1, dtype, shape, row_major_strides(shape)};
}

View Writer::operand(const Tensor& tensor) {
  const auto [entry, is_new] = operand_positions_.emplace(tensor, count(recipe_.operands));
  if (is_new) recipe_.operands.push_back(tensor);
  return add_buffer({Place::Kind::Operand, entry->second, type_of(tensor)});
}

View Writer::constant(Scalar value) {
  std::vector<std::byte>& bytes = recipe_.constants;
  const int start = count(bytes);
  bytes.resize(start + sizeof(int64_t));
  value.store(&bytes[start], 0);
  View view = add_buffer({Place::Kind::Constants, 0, {value.dtype(), {}}});
  view.offset = start / byte_width(value.dtype());
  return view;
}

View Writer::temporary(DType dtype, const Shape& shape) {
  return add_buffer({Place::Kind::Temporary, 0, {dtype, shape}});
}

void Writer::require_elements(const Shape& shape) {
  if (is_nonnegative(element_count(shape) - 1)) return;
  add([shape](const Invocation& run) {
    if (run.is_empty(shape)) throw Declined("an operand is empty");
  });
}

void Writer::require_at_most(const View& number, const Expr& limit, std::string reason) {
  add([number, limit, reason = std::move(reason)](const Invocation& run) {
    if (run.is_empty(number.sizes)) return;
    if (run.fetch(number).integer() > run.value(limit)) throw Declined(reason);
  });
}

aclnn::CubeMath Writer::cube_math() const {
  constexpr aclnn::CubeMath own_type = 0;
  constexpr aclnn::CubeMath hf32 = 3;
  return options.allow_tf32 ? hf32 : own_type;
}

Recipe Writer::finish(const Views& results, const std::vector<TensorType>& types) && {
  for (int n = 0; n < count(types); ++n) {
    const Place result{Place::Kind::Result, n, types[n]};
    Place& place = places_[results[n].buffer];
    if (place.kind == Place::Kind::Temporary && results[n].is_dense() && results[n].offset == 0 &&
        byte_count(place.type) == byte_count(types[n])) {
      place = result;
    } else {
      copy(*this, results[n], add_buffer(result).relabelled(results[n].sizes));
    }
  }
  // A node without operands would count as a leaf of the graph.
  if (recipe_.operands.empty())
    recipe_.constants.resize(recipe_.constants.size() + sizeof(int64_t));
  const int operands = count(recipe_.operands);
  const int first_result = operands + (recipe_.constants.empty() ? 0 : 1);
  recipe_.buffers = map_each(places_, [&](const Place& place) -> Recipe::Buffer {
    if (place.kind == Place::Kind::Operand) return {place.position};
    if (place.kind == Place::Kind::Constants) return {operands};
    if (place.kind == Place::Kind::Result) return {first_result + place.position};
    const Expr offset = recipe_.scratch_bytes;
    recipe_.scratch_bytes =
        offset + ceil_divide(byte_count(place.type), buffer_alignment) * buffer_alignment;
    return {std::nullopt, offset};
  });
  return std::move(recipe_);
}

aclnn::Number number(Scalar value) {
  return [value](const Invocation& /*run*/) { return value; };
}

aclnn::Number number(const Expr& value, DType dtype) {
  return [=](const Invocation& run) { return Scalar::from_integer(run.value(value), dtype); };
}

}  // namespace plait::ascend
