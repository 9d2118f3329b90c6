#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable indexing_operators() { return {}; }

}  // namespace plait::onnx
