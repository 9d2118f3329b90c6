#pragma once

#include "frontends/onnx/call.h"

namespace plait::onnx {

/// AveragePool with the attributes of `call`, on floats.
Tensor average_pool(Call& call, const Tensor& x);

}  // namespace plait::onnx
