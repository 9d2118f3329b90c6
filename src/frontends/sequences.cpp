#include "frontends/values.h"
#include "graph/known_values.h"
#include "ops/core/core.h"
#include "plait/sorting.h"
#include "trace/staging.h"

namespace plait::frontends {
namespace {

using namespace ops;

/// A longer sequence is not worth a node for each of its tensors.
constexpr int64_t listed_length_limit = 1024;

Tensor as_sequence_position(const Tensor& position) {
  return reshape(as_int64(position, "a position in a sequence"), {});
}

/// The place in the list, if it is known. `extra` is 1 where the place past the end is allowed.
std::optional<int> listed_position(const Sequence& sequence, const Tensor& position, int extra) {
  const auto known = known_values(as_sequence_position(position));
  if (!sequence.list || !known || !known->front().constant()) return std::nullopt;
  const int64_t given = known->front().offset();
  const int length = count(*sequence.list);
  if (given < -length || given >= length + extra) {
    fail<ArgumentError>("position {} is out of range for a sequence of {} tensors", given, length);
  }
  return static_cast<int>(given < 0 ? given + length : given);
}

/// int64 [length + 1]: where each tensor starts among the elements, and where the last ends.
Tensor element_starts(const PackedSequence& packed) {
  return cumulative_sum(prod(abs(packed.shapes), 1), 0, std::nullopt, /*include_initial=*/true);
}

/// The position counted from the start, which the plan checks.
Expr checked_position(const PackedSequence& packed, const Tensor& position, int extra) {
  const Tensor length = size_value(shape_of(packed.shapes)[0]);
  const Tensor given = as_sequence_position(position);
  require((given >= -length) & (given < length + extra),
          "a position is out of range for its sequence");
  return bind_size(where(given < 0, given + length, given));
}

Expr start_of(const PackedSequence& packed, const Expr& position) {
  return bind_size(reindex(element_starts(packed), {}, {position}));
}

Shape sizes_at(const PackedSequence& packed, const Expr& position) {
  if (!packed.pattern.has_one_rank) {
    throw UnsupportedError(
        "a sequence whose tensors differ in rank can only be read at positions known beforehand");
  }
  return map_each(sequence(0, count(packed.pattern.sizes)), [&](int axis) {
    const std::optional<Expr>& common = packed.pattern.sizes[axis];
    return common ? *common : bind_size(reindex(packed.shapes, {}, {position, axis}));
  });
}

/// `x` with its rows from `begin` up to `end` replaced by `middle`.
Tensor spliced(const Tensor& x, const Expr& begin, const Expr& end, const Tensors& middle) {
  const Tensors head = joined({narrow(x, 0, 0, begin)}, middle);
  return concat_pieces(joined(head, {narrow(x, 0, end, shape_of(x)[0] - end)}), 0);
}

/// For tensors that agree on all axes but `axis`, each result finds its source by a search.
Tensor join_along(const PackedSequence& packed, Shape shape, int axis) {
  const Tensor extents = squeeze(narrow(packed.shapes, 1, axis, 1), {1});
  const Tensor ends = cumulative_sum(extents);
  shape[axis] = bind_size(sum(extents));
  if (axis == 0) return reshape(packed.elements, shape);
  const Expr outer = element_count(part(shape, 0, axis));
  const Expr inner = element_count(part(shape, axis + 1, count(shape)));
  const Tensor place = positions({shape[axis], 1}, 0);
  const Tensor source = searchsorted(ends, place, "right");
  const Tensor row =
      positions({outer, 1, 1}, 0) * take(extents, source) + place - take(ends - extents, source);
  const Tensor offsets =
      take(element_starts(packed), source) + row * size_value(inner) + positions({inner}, 0);
  return reshape(take(packed.elements, offsets), shape);
}

PackedSequence packed_slices(const Tensor& stacked) {
  const Shape each = part(shape_of(stacked), 1);
  return {reshape(stacked, {element_count(shape_of(stacked))}),
          broadcast_to(size_list(each), {shape_of(stacked)[0], count(each)}),
          {stacked.dtype(), {each.begin(), each.end()}}};
}

}  // namespace

Expr length_of(const Sequence& sequence) {
  if (sequence.appended_to != 0) throw NeedsWholeSequence{sequence.appended_to};
  return sequence.list ? count(*sequence.list) : shape_of(sequence.packed->shapes)[0];
}

std::optional<Pattern> pattern_of(const Sequence& sequence) {
  if (sequence.packed) return sequence.packed->pattern;
  std::optional<Pattern> common;
  for (const Tensor& tensor : *sequence.list) {
    common = common ? common->widened(Pattern::of(tensor)) : Pattern::of(tensor);
  }
  return common;
}

PackedSequence pack(const Sequence& sequence, std::optional<Pattern> pattern) {
  if (!pattern) pattern = pattern_of(sequence).value_or(Pattern());
  const int width = count(pattern->sizes);
  if (const std::optional<PackedSequence>& packed = sequence.packed) {
    const Expr missing = width - shape_of(packed->shapes)[1];
    return {packed->elements, pad_axis(packed->shapes, 1, 0, missing, size_value(-1)), *pattern};
  }
  Shape sizes;
  for (const Tensor& tensor : *sequence.list) {
    sizes = joined(joined(std::move(sizes), shape_of(tensor)), Shape(width - rank_of(tensor), -1));
  }
  const Tensors vectors = map_each(*sequence.list, [](const Tensor& tensor) {
    return reshape(tensor, {element_count(shape_of(tensor))});
  });
  return {vectors.empty() ? zeros_of({pattern->dtype, {0}}) : concat(vectors, 0),
          reshape(size_list(sizes), {count(vectors), width}), *pattern};
}

Tensor tensor_at(const Sequence& sequence, const Tensor& position) {
  if (const auto place = listed_position(sequence, position, 0)) return (*sequence.list)[*place];
  const PackedSequence packed = pack(sequence);
  const Expr place = checked_position(packed, position, 0);
  const Shape shape = sizes_at(packed, place);
  const Expr start =
      packed.pattern.is_exact() ? place * element_count(shape) : start_of(packed, place);
  return reindex(packed.elements, shape, {start + flatten_index(identity_indices(shape), shape)});
}

Sequence inserted(const Sequence& sequence, const Tensor& tensor,
                  const std::optional<Tensor>& position) {
  if (sequence.appended_to != 0 && !position) {
    return {joined(*sequence.list, {tensor}), std::nullopt, sequence.appended_to};
  }
  const Pattern pattern =
      pattern_of(sequence).value_or(Pattern::of(tensor)).widened(Pattern::of(tensor));
  const Tensor place_given = position.value_or(size_value(length_of(sequence)));
  if (const auto place = listed_position(sequence, place_given, 1)) {
    Tensors list = *sequence.list;
    list.insert(list.begin() + *place, tensor);
    return {list};
  }
  const PackedSequence packed = pack(sequence, pattern);
  const PackedSequence one = pack({Tensors{tensor}}, pattern);
  const Expr place = position ? checked_position(packed, *position, 1) : length_of(sequence);
  const Expr start = position ? start_of(packed, place) : shape_of(packed.elements)[0];
  return {std::nullopt,
          PackedSequence{spliced(packed.elements, start, start, {one.elements}),
                         spliced(packed.shapes, place, place, {one.shapes}), pattern}};
}

Sequence erased(const Sequence& sequence, const Tensor& position) {
  if (const auto place = listed_position(sequence, position, 0)) {
    Tensors list = *sequence.list;
    list.erase(list.begin() + *place);
    return {list};
  }
  const PackedSequence packed = pack(sequence);
  const Expr place = checked_position(packed, position, 0);
  const Expr start = start_of(packed, place);
  return {std::nullopt,
          PackedSequence{spliced(packed.elements, start, start_of(packed, place + 1), {}),
                         spliced(packed.shapes, place, place + 1, {}), packed.pattern}};
}

Tensor concatenated(const Sequence& sequence, int64_t axis, bool is_new_axis) {
  constexpr std::string_view nothing = "an empty sequence cannot be concatenated";
  if (sequence.list && sequence.list->empty()) throw ArgumentError(std::string(nothing));
  if (sequence.list)
    return is_new_axis ? stack(*sequence.list, axis) : concat(*sequence.list, axis);
  const PackedSequence& packed = *sequence.packed;
  const int rank = count(packed.pattern.sizes);
  const int along = normalize_axis(axis, rank + (is_new_axis ? 1 : 0), "concat");
  require(size_value(length_of(sequence)) > 0, nothing);
  const Shape first = sizes_at(packed, 0);
  const Tensor may_differ = positions({rank}, 0) == (is_new_axis ? -1 : along);
  require(all((packed.shapes == size_list(first)) | may_differ),
          "the tensors of a sequence do not have the sizes to be concatenated");
  if (!is_new_axis) return join_along(packed, first, along);
  return moveaxis(reshape(packed.elements, joined({length_of(sequence)}, first)), 0, along);
}

Sequence unstacked(const Tensor& stacked) {
  const Expr& length = shape_of(stacked)[0];
  if (length.constant() && length.offset() <= listed_length_limit) return {unstack(stacked)};
  return {std::nullopt, packed_slices(stacked)};
}

Sequence extended(const Sequence& sequence, const Tensor& stacked) {
  Sequence rest{std::nullopt, packed_slices(stacked)};
  const std::optional<Pattern> own = pattern_of(sequence);
  if (!own) return rest;
  const Pattern pattern = own->widened(rest.packed->pattern);
  const PackedSequence first = pack(sequence, pattern);
  const PackedSequence second = pack(rest, pattern);
  return {std::nullopt, PackedSequence{concat_pieces({first.elements, second.elements}, 0),
                                       concat_pieces({first.shapes, second.shapes}, 0), pattern}};
}

}  // namespace plait::frontends
