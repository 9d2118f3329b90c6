#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable sampling_operators() { return {}; }

}  // namespace plait::onnx
