#pragma once

#include "frontends/onnx/values.h"

// Work on sequences. A list is only bookkeeping, and is kept wherever the positions are known. The
// packed form is for the rest, and there each change copies the sequence.

namespace plait::onnx {

Expr length_of(const Sequence& sequence);
/// Nothing for an empty list.
std::optional<Pattern> pattern_of(const Sequence& sequence);

/// `pattern` must hold for all its tensors. Without one it is their own.
PackedSequence pack(const Sequence& sequence, std::optional<Pattern> pattern = std::nullopt);

/// A position is an integer tensor of one element, and a negative one counts from the end.
Tensor tensor_at(const Sequence& sequence, const Tensor& position);
Sequence inserted(const Sequence& sequence, const Tensor& tensor,
                  const std::optional<Tensor>& position);
Sequence erased(const Sequence& sequence, const Tensor& position);

/// The tensors along an axis that they have, or along a new one.
Tensor concatenated(const Sequence& sequence, int64_t axis, bool is_new_axis);
/// The slices of `stacked` along its first axis.
Sequence unstacked(const Tensor& stacked);

}  // namespace plait::onnx
