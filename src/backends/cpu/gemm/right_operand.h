#pragma once

#include "backends/cpu/gemm/product.h"

namespace plait::cpu {

/// The operand of a contraction that fills the vectors, in panels as wide as a tile. Weights are
/// packed once and for all, and anything else into scratch memory a slice at a time.
///
/// Quantised weights are decoded in registers. A full tile has none to spare, and repays decoding
/// the slice into scratch first.
class RightOperand {
 public:
  /// Gets a step, counted from the first that was asked for, and each panel's row there.
  using StepBody = std::function<void(kernel::Value step, const kernel::Values& rows)>;

  explicit RightOperand(const Product& product) : product_(product), form_(product.form) {}

  bool is_prepacked() const { return form_.panel_width > 0; }
  /// What the first step of a slice or of a run must be a multiple of.
  int alignment() const;
  /// Of a panel as a full tile reads it.
  int bytes_per_step() const;

  void reserve(const BlockSizes& sizes, const Reserve& reserve);
  void start_slice(const Block& block);

  /// `steps` counts from the start of the slice. `panels` are their first columns in the block.
  void for_each_step(const Block& block, const Tile& tile, const kernel::Values& panels,
                     const StepLoop& steps, const StepBody& body);
  /// Work for each pass of a tile's loop, which fetches its share of the weights that come next.
  std::function<void(kernel::Value)> weight_prefetcher(const Block& block, const Tile& tile,
                                                       kernel::Value panel);
  /// Fetches one of `shares` parts of the slice that is packed next.
  void prefetch_slice(const Stretch& steps, const Stretch& columns, kernel::Value share,
                      kernel::Value shares);

 private:
  Patch patch(const Stretch& steps, const Stretch& columns) const;
  bool has_codes() const { return form_.block > 0; }
  const Tensor& tensor() const { return product_.node.inputs[1]; }
  /// The elements of one row of a packed panel, which serves `steps_per_lane` steps.
  int packed_row_length() const;
  kernel::Value packed_offset(const Block& block, kernel::Value panel, kernel::Value step) const;
  kernel::Value packed_row(kernel::Value offset) const;
  kernel::Address scratch_row(kernel::Value panel, kernel::Value step) const;
  kernel::Value parameter(int input, kernel::Value column, kernel::Value row) const;
  void read_packed(const Block& block, const kernel::Values& panels, const StepLoop& steps,
                   const StepBody& body);
  DType factor_type() const;
  void decode(const Block& block, const kernel::Values& panels, const StepLoop& steps,
              const StepBody& body);

  const Product& product_;
  const Contract& form_;
  BlockSizes sizes_;
  /// Scratch: [panels, steps, lanes].
  kernel::Value panels_;
};

}  // namespace plait::cpu
