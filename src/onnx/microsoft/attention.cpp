#include "onnx/operators.h"

namespace plait::onnx {

OperatorTable microsoft_attention_operators() { return {}; }

}  // namespace plait::onnx
