#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable pooling_operators() { return {}; }

}  // namespace plait::onnx
