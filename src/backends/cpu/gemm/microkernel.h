#pragma once

#include "backends/cpu/target.h"
#include "base/expr.h"
#include "kernel/builder.h"

// The GEMM microkernel of contractions and attention: a loop over K in which scalars of the left
// operand multiply vectors of the right, into a tile of sums that stays in registers.

namespace plait::cpu {

struct TileShape {
  /// Fills up to three quarters of the registers, which leaves enough for the operands.
  static TileShape of(const Target& target, DType accumulator);
  /// The usual tile, or a narrower one if that has room for all of the columns.
  static TileShape of(const Target& target, DType accumulator, const Expr& columns);

  int rows;
  /// A row is one wide vector in the kernel IR, which LLVM splits into registers.
  int width;
  /// How often the loop over K is unrolled. With more, LLVM runs out of registers.
  int unrolling;
};

/// A multiple of the unrolling of every tile.
constexpr int tile_unrolling = 4;

struct KLoop {
  kernel::Value begin;
  kernel::Value end;
  /// Whether end - begin is known to be a multiple of a pass.
  bool is_whole = false;
  int stride = 1;
  int pass = 1;
  /// Extra work for each pass, such as prefetching.
  std::function<void(kernel::Value k)> each_pass = nullptr;
};

void for_each_k_unrolled(const KLoop& loop, const std::function<void(kernel::Value)>& body);

/// The variables that hold a tile, with one vector for each row.
class TileSums {
 public:
  explicit TileSums(const kernel::Values& start);

  using Accumulate = kernel::Value (*)(kernel::Value left, kernel::Value right, kernel::Value sums);

  /// Adds the outer product at one k, or one dot product's worth if `right` has more lanes.
  void add(const std::function<kernel::Value(int row)>& left, kernel::Value right,
           Accumulate dot_product = kernel::dot_product) const;
  kernel::Values values() const;

 private:
  kernel::Values cells_;
};

/// Covers `rows` rows exactly, with full tiles and then with tiles of 2^n rows. `multiply` is
/// written once for each height that can occur, and `finish` just once.
void for_each_tile(
    const TileShape& shape, kernel::Value rows,
    const std::function<void(kernel::Value first, int height)>& multiply,
    const std::function<void(kernel::Value first, kernel::Value height)>& finish = nullptr);

}  // namespace plait::cpu
