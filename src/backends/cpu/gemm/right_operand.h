#pragma once

#include "backends/cpu/gemm/product.h"

namespace plait::cpu {

/// The operand of a contraction that fills the vectors, in panels as wide as a tile. Weights are
/// prepacked, and anything else is packed into scratch memory a K block at a time.
///
/// Quantised weights are decoded in registers. A full tile has none to spare, and repays decoding
/// the K block into scratch first.
class RightOperand {
 public:
  /// Gets a k, counted from the first that was asked for, and each panel's row there.
  using KBody = std::function<void(kernel::Value k, const kernel::Values& rows)>;

  explicit RightOperand(const Product& product) : product_(product), layout_(product.form.layout) {}

  bool is_prepacked() const { return layout_.is_packed(); }
  /// What the first k of a block or of a run must be a multiple of.
  int alignment() const;
  /// The size of one row of a panel, as a full tile reads it.
  int bytes_per_k() const;

  void reserve(const BlockSizes& sizes, KernelWriter& writer);
  void start_k_block(const Block& block);

  /// `loop` counts from the start of the K block. `panels` are their first columns in the block.
  void for_each_k(const Block& block, const Tile& tile, const kernel::Values& panels,
                  const KLoop& loop, const KBody& body);
  /// Work for each pass of a tile's loop, which fetches its share of the weights that come next.
  std::function<void(kernel::Value)> weight_prefetcher(const Block& block, const Tile& tile,
                                                       kernel::Value panel);

 private:
  const Tensor& tensor() const { return product_.node.inputs[1]; }
  /// The elements of one row of a packed panel, which covers one group along K.
  int packed_row_length() const;
  kernel::Value packed_offset(const Block& block, kernel::Value panel, kernel::Value k) const;
  kernel::Value packed_row(kernel::Value offset) const;
  kernel::Address scratch_row(kernel::Value panel, kernel::Value k) const;
  kernel::Value parameter(int input, kernel::Value column, kernel::Value row) const;
  DType factor_type() const;
  void decode(const Block& block, const kernel::Values& panels, const KLoop& loop,
              const KBody& body);

  const Product& product_;
  const PackedLayout& layout_;
  BlockSizes sizes_;
  /// Scratch: [panels, k, lanes].
  kernel::Value panels_;
};

}  // namespace plait::cpu
