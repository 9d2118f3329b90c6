#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable machine_learning_operators() { return {}; }

}  // namespace plait::onnx
