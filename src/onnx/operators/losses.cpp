#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable loss_operators() { return {}; }

}  // namespace plait::onnx
