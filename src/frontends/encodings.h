#pragma once

#include "frontends/values.h"

// The results of a branch or a loop are tensors of fixed types, while a model's may be sequences,
// be absent, or change their sizes. An Encoding says how one such value travels as plain tensors.

namespace plait::frontends {

struct Encoding {
  enum class Kind : uint8_t { Nothing, Tensor, Sequence };

  /// Sizes with a symbol from number `symbols` on will be out of scope, and count as varying.
  static Encoding of(const Value& value, int symbols);
  /// The narrowest encoding that serves for the values of both.
  Encoding widened(const Encoding& other) const;
  friend bool operator==(const Encoding&, const Encoding&) = default;

  /// The types of the tensors that `carry` gives and `restore` takes.
  std::vector<TensorType> carrier_types() const;
  /// What `carry` gives must be restored exactly once.
  Tensors carry(const Value& value) const;
  Value restore(Tensors::const_iterator& carriers) const;

  Kind kind = Kind::Nothing;
  /// Unset for a sequence that is always empty.
  std::optional<Pattern> pattern;
  bool may_be_absent = true;
};

using Encodings = std::vector<Encoding>;

Encodings widened_encodings(const Encodings& first, const Encodings& second);
Tensors carry_all(const Encodings& encodings, const Values& values);
Values restore_all(const Encodings& encodings, Tensors::const_iterator& carriers);

/// Adds `tensor` to the box with this handle, or to a new one for 0, and gives the box's handle.
Tensor add_to(const Tensor& box, const Tensor& tensor);
/// What a box holds: its one tensor of this pattern, or `with_count` all along a new first axis.
Tensor take_out(const Tensor& box, const Pattern& pattern, bool with_count);

}  // namespace plait::frontends
