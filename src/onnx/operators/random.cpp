#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable random_operators() { return {}; }

}  // namespace plait::onnx
