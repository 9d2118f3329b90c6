#pragma once

#include "frontends/onnx/operators.h"

namespace plait::onnx {

Results translate_group_query_attention(Call& call);

}  // namespace plait::onnx
