#pragma once

#include "backends/gpu/stage_writer.h"

// A block's tile of a matrix product, which contractions and attention are made of. The threads
// stand in a square. Each keeps a few rows of a few vectors of the tile in registers, and the
// operands pass through shared memory, a slice of K at a time.

namespace plait::gpu {

constexpr int tile_side = 16;
constexpr int tile_lanes = 4;

struct TileShape {
  int rows() const { return tile_side * own_rows; }
  int columns() const { return tile_side * tile_lanes * own_vectors; }

  int own_rows = 4;
  int own_vectors = 1;
};

/// The rows of a left operand or the columns of a right one, from number `first` on.
struct TileOperand {
  Tensor tensor;
  Indices at;
  /// The variable of `at` that runs over them.
  Expr line;
  kernel::Value first;
};

/// The positions along K: those of a variable from `begin` up to `end`.
struct KRange {
  Expr variable;
  kernel::Value begin;
  kernel::Value end;
};

class TileSums {
 public:
  using Value = kernel::Value;

  /// The sums start at zero.
  TileSums(StageWriter& stage, TileShape shape, DType dtype);

  /// Where one of this thread's rows lies in the tile, and the first lane of one of its vectors.
  Value row(Value own) const;
  Value row(int own) const { return row(stage_.builder.integer(own)); }
  Value column(Value own) const;
  Value column(int own) const { return column(stage_.builder.integer(own)); }

  Value get(int own_row, int own_vector = 0) const;
  void set(int own_row, int own_vector, Value value) const;

  /// All threads of the block must come to these two. They overwrite shared arrays 0 and 1.
  void add_product(const TileOperand& left, const TileOperand& right, const KRange& k_range) const;
  /// Takes the sums of another tile as the left operand. That tile's columns run along K, and must
  /// be zero past its end.
  void add_product(const TileSums& left, const TileOperand& right, const KRange& k_range) const;

  /// Runs `body` for each of this thread's vectors that lies within both variables' extents, with
  /// those bound. The code is written once, and leaves the sums undefined.
  void for_each_vector(const Expr& row_variable, Value first_row, const Expr& column_variable,
                       Value first_column, const std::function<void(Value)>& body) const;

 private:
  /// Gives this thread's elements of the left operand, for a k within the slice that starts there.
  using LeftColumn = std::function<kernel::Values(Value slice, Value k)>;

  void add_slices(const std::optional<TileOperand>& left, const LeftColumn& left_column,
                  const TileOperand& right, const KRange& k_range) const;

  StageWriter& stage_;
  const TileShape shape_;
  const DType dtype_;
  /// The kernel variables that hold the sums, row by row.
  kernel::Values sums_;
};

}  // namespace plait::gpu
