#pragma once

#include "kernel/evaluator.h"

// Copies operands into scratch memory in the order that a register tile reads them.

namespace plait::cpu {

/// `count` positions of an index variable, from `first`, which is a multiple of any vector's lanes.
struct Stretch {
  Expr variable;
  kernel::Value first;
  kernel::Value count;
};

/// A rectangle of `source`. Its indices use the variables of both stretches.
struct Patch {
  Tensor source;
  Indices indices;
  Stretch rows;
  Stretch columns;
};

/// Where an element of a patch goes, by its distance from the first row and the first column.
using Placing = std::function<kernel::Address(kernel::Value row, kernel::Value column)>;

/// What is stored for the elements of a patch.
enum class PackedForm : uint8_t {
  /// The numbers that arithmetic takes.
  Values,
  BFloat16,
  /// The bfloat16 of two rows in each 32 bits, at the place of the even row.
  BFloat16Pairs,
};

/// Reads vectors along whichever side of the patch is contiguous, and transposes squares of `side`
/// if that is not the side along which they are stored.
///
/// Each run of `width` columns is adjacent in scratch. The last run is filled up with values of no
/// meaning, and so may be the rows up to a multiple of `side`, which divides `width`.
void pack(kernel::IndexSpace& space, kernel::Evaluator& evaluator, const Patch& patch, int side,
          int width, const Placing& place, PackedForm form = PackedForm::Values);

/// Asks the cache for one of `shares` parts of a patch, if it lies in runs of memory.
void prefetch(kernel::IndexSpace& space, kernel::Evaluator& evaluator, const Patch& patch,
              kernel::Value share, kernel::Value shares);

}  // namespace plait::cpu
