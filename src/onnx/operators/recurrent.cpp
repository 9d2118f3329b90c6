#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable recurrent_operators() { return {}; }

}  // namespace plait::onnx
