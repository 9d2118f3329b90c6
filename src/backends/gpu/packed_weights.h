#pragma once

#include "graph/node.h"

// Quantised weights, and half-precision ones in a float32 product, stay narrow in a GPU's memory.

namespace plait::gpu {

/// With panels this wide, a thread's widest load holds one word of codes for each column of a
/// panel.
constexpr int panel_columns = 4;

/// Up to so many rows, the GEMV is faster than expanding the weights for a library's product.
constexpr int64_t most_gemv_rows = 16;

/// Whether the node is a contraction with prepacked weights.
bool is_packed(const Node& node);

/// Packs the constant right operands that are narrow, of the products that suit the GEMV.
Function pack_narrow_weights(const Function& function);

/// The right operand of a packed contraction in float32, as [batch..., columns, k]. `operands`
/// stand for the contraction's own.
Tensor decoded_weights(const Node& contraction, const Tensors& operands);

}  // namespace plait::gpu
