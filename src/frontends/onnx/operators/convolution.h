#pragma once

#include "frontends/onnx/call.h"

namespace plait::onnx {

/// Conv with the attributes of `call`, on operands of any one numeric type.
Tensor convolve(Call& call, const Tensor& x, const Tensor& weight,
                const std::optional<Tensor>& bias);

}  // namespace plait::onnx
