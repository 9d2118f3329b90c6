#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable conversion_operators() { return {}; }

}  // namespace plait::onnx
