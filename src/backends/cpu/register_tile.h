#pragma once

#include "backends/cpu/target.h"
#include "base/expr.h"
#include "kernel/builder.h"

// The innermost loop of contractions and attention: a block of sums that stays in registers while
// scalars of the left operand multiply vectors of the right.

namespace plait::cpu {

struct TileShape {
  /// Fills three quarters of the registers, which leaves enough for the operands.
  static TileShape of(const Target& target, DType accumulator);

  int rows;
  /// A row is one wide vector in the kernel IR, which LLVM splits into registers.
  int width;
};

/// How many steps of the reduction one pass through the loop takes.
constexpr int tile_unrolling = 4;

struct TileProduct {
  kernel::Value begin;
  kernel::Value end;
  /// Whether end - begin is known to be a multiple of tile_unrolling.
  bool is_whole = false;
  std::function<kernel::Value(int row, kernel::Value step)> left;
  std::function<kernel::Value(kernel::Value step)> right;
  /// Extra work for each unrolled pass, such as prefetching.
  std::function<void(kernel::Value step)> each_pass = nullptr;
};

/// Adds the products to `sums`, which has one vector for each row.
kernel::Values multiply_tile(const kernel::Values& sums, const TileProduct& product);

/// Covers `rows` rows exactly, with full tiles and then with tiles of 2^n rows. `multiply` is
/// written once for each height that can occur, and `finish` just once.
void for_each_tile(
    const TileShape& shape, kernel::Value rows,
    const std::function<void(kernel::Value first, int height)>& multiply,
    const std::function<void(kernel::Value first, kernel::Value height)>& finish = nullptr);

}  // namespace plait::cpu
