#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable activation_operators() { return {}; }

}  // namespace plait::onnx
