#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable normalization_operators() { return {}; }

}  // namespace plait::onnx
