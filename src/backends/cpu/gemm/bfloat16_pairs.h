#pragma once

#include "backends/cpu/gemm/left_operand.h"
#include "backends/cpu/gemm/right_operand.h"

// The instruction that multiplies pairs of bfloat16 takes subnormal operands and sums for zero. So
// a tile uses it only if neither operand has a tiny element, and two FMAs otherwise. Those add in
// the instruction's order, so the choice changes no bit of any other result.

namespace plait::cpu {

/// Whether an element that the tile or the block reads in this K block is not zero, but so small
/// that a sum of products could be subnormal.
kernel::Value has_tiny_element(const Product& product, LeftOperand& left, const Block& block,
                               const Tile& tile);
kernel::Value has_tiny_element(const Product& product, RightOperand& right, const Block& block);

/// Does what `kernel::dot_product` does for bfloat16, but keeps subnormal numbers.
kernel::Value multiply_add_pairs(kernel::Value left, kernel::Value right, kernel::Value sums);

}  // namespace plait::cpu
