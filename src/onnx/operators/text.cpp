#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable text_operators() { return {}; }

}  // namespace plait::onnx
