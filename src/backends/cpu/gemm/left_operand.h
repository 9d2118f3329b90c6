#pragma once

#include "backends/cpu/gemm/product.h"
#include "backends/cpu/indirection.h"
#include "kernel/elements.h"

namespace plait::cpu {

/// The operand of a contraction whose elements the microkernel broadcasts. It is read in one of
/// three ways:
///
///   in place   each row is adjacent elements, and the rows are evenly spaced
///   indirect   each row is a few runs of adjacent elements, as a convolution's patch is. This is
///              an implicit GEMM with an indirection table, so no im2col buffer exists
///   packed     a strip of rows at a time is computed into scratch memory
class LeftOperand {
 public:
  /// A multiple of every tile height and of the lanes of every register, and of a cache line's.
  static constexpr int strip_rows = 48;

  /// Gives the place of an element, at a k that counts from the start of its run.
  using Locator = std::function<kernel::Address(int row, kernel::Value k)>;

  /// A K block may start at any multiple of `alignment`.
  LeftOperand(const Product& product, int alignment);

  bool is_packed() const { return !source_; }
  bool is_in_place() const { return source_ && !is_indirect_; }
  /// Whether all matrices of the batch use one indirection table, as the groups of a convolution
  /// do.
  bool shares_table() const { return matrix_offset_ != 0; }
  /// A K block is whole runs, or lies within one.
  const Expr& run() const { return run_; }
  int element_bytes() const { return byte_width(dtype_); }

  /// Reserves scratch memory. Call it before the first task.
  void reserve(const BlockSizes& sizes, KernelWriter& writer);
  void start_task(const Block& block);
  /// `body` gets a strip's first row, counted from the block's, and its number of rows.
  void for_each_strip(const Block& block,
                      const std::function<void(kernel::Value, kernel::Value)>& body);
  /// `body` gets a run's first k, counted from the K block's, and its length.
  void for_each_run(const Block& block, const Tile& tile,
                    const std::function<void(kernel::Value, kernel::Value, const Locator&)>& body);
  /// Loads the elements for one multiplication.
  kernel::Value factor_at(const kernel::Address& address) const {
    return product_.builder.reload({kernel::memory_type(dtype_), product_.k_at_once}, address);
  }
  /// Fetches one of `shares` parts of the strip that is packed next.
  void prefetch_strip(const Block& block, const Tile& tile, kernel::Value next_k,
                      kernel::Value share, kernel::Value shares);

 private:
  /// Rewrites the source for the start of run number `run_number_`, if rows are runs this long.
  bool divide_into_runs(PaddedRead& source, const Expr& length);
  void share_table_among_matrices(PaddedRead& source);
  void fill_indirection_table(const Block& block);
  int64_t strip_stride() const;

  const Product& product_;
  const DType dtype_;
  std::optional<PaddedRead> source_;
  bool is_indirect_ = false;
  Expr run_;
  Expr run_number_;
  /// With a shared table, how far the current matrix lies past the first.
  Expr matrix_offset_;
  BlockSizes sizes_;

  // Scratch: [rows, k] if packed, and [runs, rows] and one run of the fill if indirect.
  kernel::Value strip_;
  kernel::Value indirection_table_;
  kernel::Value fill_offset_;
  /// A kernel variable that says which rows the indirection table is for.
  kernel::Value tabled_rows_;
};

}  // namespace plait::cpu
