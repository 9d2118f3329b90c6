#pragma once

#include <span>

#include "runtime/execution/plan.h"

namespace plait {

/// The values of the row tile's symbols for one launch of a step.
struct RowTileLaunch {
  void bind(const Plan& plan, Sizes& symbols) const;

  int step = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  /// The first row of the previous step's tile, at which the memory of its result starts.
  int64_t first_row_read = 0;
};

/// The launches of the steps, in order. `bytes` are those of each buffer, were it whole.
std::vector<RowTileLaunch> divide_into_row_tiles(const Plan& plan, const TiledSteps& steps,
                                                 std::span<const int64_t> bytes, Sizes symbols);

}  // namespace plait
