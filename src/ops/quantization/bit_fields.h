#pragma once

#include "graph/primitives.h"

// Unsigned integers of `bits` bits each, which lie one after another in the unsigned words along a
// tensor's last axis, lowest bits first. A field may span words.

namespace plait::ops {

/// The fields at `indices`, of which the last counts fields and not words. The result has the type
/// of the words if that is wide enough, and else uint64.
Tensor read_fields(const Tensor& words, int bits, const Shape& shape, Indices indices);
/// The first `length` fields of each row.
Tensor unpack_fields(const Tensor& words, int bits, const Expr& length);

/// The inverse, for unsigned `fields` that fit. Zeros fill up the last word of each row.
Tensor pack_fields(const Tensor& fields, int bits, DType word);

}  // namespace plait::ops
