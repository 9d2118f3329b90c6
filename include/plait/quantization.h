#pragma once

#include <optional>

#include "plait/operand.h"

// Linear quantisation, in which a code stands for (code - zero_point) * scale. Codes are integers
// of 2 to 32 bits, or floats of 4 to 8. A scale or zero point serves
//
//   the whole tensor             if it has one element
//   each position along `axis`   if it is a vector, and `block_size` is 0
//   each block along `axis`      if it has the tensor's shape, but one element for every
//                                `block_size` along that axis. The last block may be shorter
//
// A zero point has the type of the codes, or is a plain integer.

namespace plait {

/// The nearest codes, with ties to even and saturating. Their type is `dtype`, or else that of the
/// zero point, or else int8.
PLAIT_API Tensor quantize(const Tensor& x, const Operand& scale,
                          const std::optional<Operand>& zero_point = {},
                          std::optional<DType> dtype = {}, int64_t axis = -1,
                          int64_t block_size = 0);

/// The numbers that `codes` stand for, in the type of the scale, for which there is a gradient.
/// If the operands are constants of a compiled function, a product reads the codes packed.
PLAIT_API Tensor dequantize(const Tensor& codes, const Operand& scale,
                            const std::optional<Operand>& zero_point = {}, int64_t axis = -1,
                            int64_t block_size = 0);

}  // namespace plait
