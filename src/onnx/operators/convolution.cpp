#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable convolution_operators() { return {}; }

}  // namespace plait::onnx
