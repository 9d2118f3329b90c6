#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable microsoft_quantization_operators() { return {}; }

}  // namespace plait::onnx
