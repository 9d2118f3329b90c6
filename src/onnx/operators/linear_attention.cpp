#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable linear_attention_operators() { return {}; }

}  // namespace plait::onnx
