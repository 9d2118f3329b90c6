#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable padding_operators() { return {}; }

}  // namespace plait::onnx
