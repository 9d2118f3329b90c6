#include "frontends/values.h"

#include "ops/core/core.h"

namespace plait::frontends {
namespace {

[[noreturn]] void fail_kind(std::string_view expected, const Value& value) {
  constexpr std::array kinds{"an absent optional", "a tensor", "a sequence", "a map"};
  fail<ArgumentError>("expected {}, got {}", expected, kinds[value.contents.index()]);
}

}  // namespace

Pattern Pattern::of(const Tensor& tensor) {
  return {tensor.dtype(), {shape_of(tensor).begin(), shape_of(tensor).end()}};
}

Pattern Pattern::widened(const Pattern& other) const {
  if (dtype != other.dtype) {
    fail<ArgumentError>("the element types differ: {} and {}", dtype, other.dtype);
  }
  Pattern common{dtype, sizes,
                 has_one_rank && other.has_one_rank && sizes.size() == other.sizes.size()};
  common.sizes.resize(std::max(sizes.size(), other.sizes.size()));
  for (int axis = 0; axis < count(common.sizes); ++axis) {
    if (!common.has_one_rank || sizes[axis] != other.sizes[axis]) common.sizes[axis].reset();
  }
  return common;
}

bool Pattern::is_exact() const { return has_one_rank && !contains(sizes, std::nullopt); }

const Tensor& Value::tensor() const {
  if (const auto* held = std::get_if<Tensor>(&contents)) return *held;
  fail_kind("a tensor", *this);
}

const Sequence& Value::sequence() const {
  const Sequence& held = sequence_to_append_to();
  if (held.appended_to != 0) throw NeedsWholeSequence{held.appended_to};
  return held;
}

const Sequence& Value::sequence_to_append_to() const {
  if (const auto* held = std::get_if<Sequence>(&contents)) return *held;
  fail_kind("a sequence", *this);
}

const Mapping& Value::mapping() const {
  if (const auto* held = std::get_if<Mapping>(&contents)) return *held;
  fail_kind("a map", *this);
}

Tensor Value::is_present() const {
  return presence ? *presence : ops::to_tensor(!std::holds_alternative<std::monostate>(contents));
}

}  // namespace plait::frontends
