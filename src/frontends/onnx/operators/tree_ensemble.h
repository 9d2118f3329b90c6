#pragma once

#include "frontends/onnx/operators.h"

namespace plait::onnx {

Results translate_tree_ensemble(Call& call);

}  // namespace plait::onnx
