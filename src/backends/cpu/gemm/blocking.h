#pragma once

#include "backends/cpu/gemm/left_operand.h"
#include "backends/cpu/gemm/right_operand.h"

namespace plait::cpu {

/// Weights come from main memory, so a block of them is as narrow as stays in the first-level cache
/// while the next is fetched. Otherwise a block is as wide as repays the packing.
inline bool streams_weights(const LeftOperand& left, const RightOperand& right) {
  return right.is_prepacked() && !left.is_packed();
}

/// Chooses cache blocks for `rows` of the product's rows. The K blocks depend on K alone, and so
/// does the order of the sums.
BlockSizes choose_blocks(const Product& product, const Expr& rows, const Expr& threads,
                         const LeftOperand& left, const RightOperand& right);

}  // namespace plait::cpu
