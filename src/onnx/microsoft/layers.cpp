#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable microsoft_layer_operators() { return {}; }

}  // namespace plait::onnx
