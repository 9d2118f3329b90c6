#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable matrix_operators() { return {}; }

}  // namespace plait::onnx
