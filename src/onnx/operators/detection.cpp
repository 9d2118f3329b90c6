#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable detection_operators() { return {}; }

}  // namespace plait::onnx
