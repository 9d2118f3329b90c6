#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable optimizer_operators() { return {}; }

}  // namespace plait::onnx
