#include "frontends/encodings.h"

#include "frontends/values.h"
#include "ops/core/core.h"
#include "runtime/builtins/boxes.h"
#include "trace/staging.h"

namespace plait::frontends {
namespace {

using namespace ops;

TensorType handle_type() { return {DType::Int64, {}}; }

/// The pattern's type, with 0 for each size that varies.
TensorType smallest_type(const Pattern& pattern) {
  return {pattern.dtype, map_each(pattern.sizes, [](const std::optional<Expr>& size) {
            return size.value_or(0);
          })};
}

/// The patterns of the tensors that make up a value's contents.
std::vector<Pattern> part_patterns(const Encoding& encoding) {
  if (!encoding.pattern) return {};
  if (encoding.kind == Encoding::Kind::Tensor) return {*encoding.pattern};
  return {{encoding.pattern->dtype, {std::nullopt}},
          {DType::Int64, {std::nullopt, Expr(count(encoding.pattern->sizes))}}};
}

}  // namespace

Tensor add_to(const Tensor& box, const Tensor& tensor) {
  if (bit_width(tensor.dtype()) < 8 && as<Constant>(box) == nullptr) {
    fail<UnsupportedError>("a loop cannot stack {} values", dtype_name(tensor.dtype()));
  }
  register_box_functions();
  // Two boxes of one tensor are still two, so their nodes must never be merged.
  const plait::Attributes identity{{"box", static_cast<int64_t>(Node::next_serial())}};
  return Node::make(Extern{std::string(add_to_box), identity}, {box, tensor}, {handle_type()})[0];
}

Tensor take_out(const Tensor& box, const Pattern& pattern, bool with_count) {
  const int rank = count(pattern.sizes);
  const Tensor sizes =
      Node::make(Extern{std::string(measure_box)}, {box}, {{DType::Int64, {rank + 1}}})[0];
  Shape shape;
  if (with_count) shape.push_back(bind_size(reindex(sizes, {}, {0})));
  for (int axis = 0; axis < rank; ++axis) {
    const std::optional<Expr>& known = pattern.sizes[axis];
    shape.push_back(known ? *known : bind_size(reindex(sizes, {}, {axis + 1})));
  }
  const Tensors opened = Node::make(Extern{std::string(open_box)}, {box, sizes},
                                    {{pattern.dtype, shape}, handle_type()});
  add_effect(opened[1]);
  return opened[0];
}

Encoding Encoding::of(const Value& value, int symbols) {
  if (std::holds_alternative<Mapping>(value.contents)) {
    throw UnsupportedError("a map cannot be the result of a loop, or of a branch on data");
  }
  Encoding encoding{static_cast<Kind>(value.contents.index()), std::nullopt,
                    value.presence.has_value()};
  if (encoding.kind == Kind::Nothing) return {};
  encoding.pattern =
      encoding.kind == Kind::Tensor ? Pattern::of(value.tensor()) : pattern_of(value.sequence());
  if (!encoding.pattern) return encoding;
  for (std::optional<Expr>& size : encoding.pattern->sizes) {
    if (size && depends_on_data(*size) && symbols_needed(*size) > symbols) size.reset();
  }
  return encoding;
}

Encoding Encoding::widened(const Encoding& other) const {
  if (kind != other.kind && kind != Kind::Nothing && other.kind != Kind::Nothing) {
    throw ArgumentError("a value is a tensor on one path and a sequence on another");
  }
  Encoding wider{std::max(kind, other.kind), pattern ? pattern : other.pattern,
                 may_be_absent || other.may_be_absent};
  if (pattern && other.pattern) wider.pattern = pattern->widened(*other.pattern);
  if (wider.kind == Kind::Tensor && !wider.pattern->has_one_rank) {
    fail<UnsupportedError>("a tensor has rank {} or {}, depending on data", pattern->sizes.size(),
                           other.pattern->sizes.size());
  }
  return wider;
}

std::vector<TensorType> Encoding::carrier_types() const {
  std::vector<TensorType> types = map_each(part_patterns(*this), [](const Pattern& piece) {
    return piece.is_exact() ? smallest_type(piece) : handle_type();
  });
  if (may_be_absent) types.push_back({DType::Bool, {}});
  return types;
}

Tensors Encoding::carry(const Value& value) const {
  const std::vector<Pattern> patterns = part_patterns(*this);
  Tensors parts;
  if (std::holds_alternative<std::monostate>(value.contents) || !pattern) {
    parts = map_each(patterns, [](const Pattern& piece) { return zeros_of(smallest_type(piece)); });
  } else if (kind == Kind::Tensor) {
    parts = {value.tensor()};
  } else {
    const PackedSequence packed = pack(value.sequence(), pattern);
    parts = {packed.elements, packed.shapes};
  }
  for (int n = 0; n < count(parts); ++n) {
    if (!patterns[n].is_exact()) parts[n] = add_to(size_value(0), parts[n]);
  }
  if (may_be_absent) parts.push_back(value.is_present());
  return parts;
}

Value Encoding::restore(Tensors::const_iterator& carriers) const {
  const Tensors parts = map_each(part_patterns(*this), [&](const Pattern& piece) {
    const Tensor& carrier = *carriers++;
    return piece.is_exact() ? carrier : take_out(carrier, piece, false);
  });
  const std::optional<Tensor> presence = may_be_absent ? std::optional(*carriers++) : std::nullopt;
  if (kind == Kind::Nothing) return {};
  Value value = kind == Kind::Tensor ? Value(parts[0])
                : pattern ? Sequence{std::nullopt, PackedSequence{parts[0], parts[1], *pattern}}
                          : Sequence{Tensors()};
  value.presence = presence;
  return value;
}

Encodings widened_encodings(const Encodings& first, const Encodings& second) {
  return map_each(sequence(0, count(first)), [&](int n) { return first[n].widened(second[n]); });
}

Tensors carry_all(const Encodings& encodings, const Values& values) {
  Tensors carriers;
  for (int n = 0; n < count(encodings); ++n) {
    carriers = joined(std::move(carriers), encodings[n].carry(values[n]));
  }
  return carriers;
}

Values restore_all(const Encodings& encodings, Tensors::const_iterator& carriers) {
  return map_each(encodings, [&](const Encoding& encoding) { return encoding.restore(carriers); });
}

}  // namespace plait::frontends
