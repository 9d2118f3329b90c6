#pragma once

#include "frontends/onnx/operators.h"

namespace plait::onnx {

Results translate_grouped_matmul(Call& call);

}  // namespace plait::onnx
