#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable quantization_operators() { return {}; }

}  // namespace plait::onnx
