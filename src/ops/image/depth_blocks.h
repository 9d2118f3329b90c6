#pragma once

#include "graph/node.h"

// Trades the channels of [..., channels, height, width] for square blocks of pixels.

namespace plait::ops {

/// What varies slowest along the channels that hold the blocks: the channel of the image, as in
/// PyTorch, or the place within a block, as in TensorFlow.
enum class BlockOrder : uint8_t { ChannelFirst, ChannelLast };

Tensor depth_to_space(const Tensor& x, int64_t side, BlockOrder order);
Tensor space_to_depth(const Tensor& x, int64_t side, BlockOrder order);

}  // namespace plait::ops
