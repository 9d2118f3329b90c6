#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable resize_operators() { return {}; }

}  // namespace plait::onnx
