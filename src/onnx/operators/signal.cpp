#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable signal_operators() { return {}; }

}  // namespace plait::onnx
