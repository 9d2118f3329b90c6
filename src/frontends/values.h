#pragma once

#include <optional>
#include <variant>

#include "graph/node.h"
#include "plait/model.h"

// What flows along the edges of a model's graph. Sequences, maps and optionals exist only while a
// model is imported: the graph that comes of it holds nothing but tensors.

namespace plait::frontends {

/// What several tensors have in common: those of a sequence, or one value's over a loop's rounds.
struct Pattern {
  static Pattern of(const Tensor& tensor);
  /// What holds for the tensors of both. Throws if their element types differ.
  Pattern widened(const Pattern& other) const;
  bool is_exact() const;
  friend bool operator==(const Pattern&, const Pattern&) = default;

  DType dtype = DType::Float32;
  /// For each axis up to the highest rank, its size if that is always the same.
  std::vector<std::optional<Expr>> sizes;
  bool has_one_rank = true;
};

/// A sequence whose length may be known only at run time.
struct PackedSequence {
  /// A vector of the elements of all its tensors.
  Tensor elements;
  /// int64 [length, highest rank]: the sizes of one tensor in each row, filled up with -1.
  Tensor shapes;
  Pattern pattern;
};

/// A sequence has one form or both. An empty list takes the element type of its first tensor.
struct Sequence {
  std::optional<Tensors> list;
  std::optional<PackedSequence> packed = std::nullopt;
  /// If this is not 0, it names a sequence that a loop carries, and `list` has only what the
  /// current round has appended to that.
  uint64_t appended_to = 0;
};

/// Thrown at any use but appending of a sequence that has an `appended_to`.
struct NeedsWholeSequence {
  uint64_t name;
};

struct Value {
  /// An absent optional.
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Value(Tensor tensor) : contents(std::move(tensor)) {}
  Value(Sequence sequence) : contents(std::move(sequence)) {}
  Value(Mapping mapping) : contents(std::move(mapping)) {}
  // NOLINTEND(google-explicit-constructor)

  /// These accessors throw for a value of another kind.
  const Tensor& tensor() const;
  const Sequence& sequence() const;
  const Mapping& mapping() const;
  /// As `sequence`, for a caller that only appends to it.
  const Sequence& sequence_to_append_to() const;
  /// A bool of rank 0.
  Tensor is_present() const;

  std::variant<std::monostate, Tensor, Sequence, Mapping> contents;
  /// Set for an optional that may turn out absent at run time, although it has contents.
  std::optional<Tensor> presence;
};

using Values = std::vector<Value>;

// Work on sequences. A list is only bookkeeping, and is kept wherever the positions are known. The
// packed form is for the rest, and there each change copies the sequence.

Expr length_of(const Sequence& sequence);
/// Nothing for an empty list.
std::optional<Pattern> pattern_of(const Sequence& sequence);

/// `pattern` must hold for all its tensors. Without one it is their own.
PackedSequence pack(const Sequence& sequence, std::optional<Pattern> pattern = std::nullopt);

/// A position is an integer tensor of one element, and a negative one counts from the end.
Tensor tensor_at(const Sequence& sequence, const Tensor& position);
Sequence inserted(const Sequence& sequence, const Tensor& tensor,
                  const std::optional<Tensor>& position);
/// `sequence`, followed by the slices of `stacked` along its first axis.
Sequence extended(const Sequence& sequence, const Tensor& stacked);
Sequence erased(const Sequence& sequence, const Tensor& position);

/// The tensors along an axis that they have, or along a new one.
Tensor concatenated(const Sequence& sequence, int64_t axis, bool is_new_axis);
/// The slices of `stacked` along its first axis.
Sequence unstacked(const Tensor& stacked);

}  // namespace plait::frontends
