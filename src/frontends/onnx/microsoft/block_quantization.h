#pragma once

#include "frontends/onnx/operators.h"

// ONNX Runtime's operators on weights that have a scale for each block of elements.

namespace plait::onnx {

Results translate_matmul_nbits(Call& call);
Results translate_gather_block_quantized(Call& call);

}  // namespace plait::onnx
