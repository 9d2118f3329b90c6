#pragma once

#include "frontends/onnx/operators.h"

namespace plait::onnx {

Results translate_tf_idf_vectorizer(Call& call);

}  // namespace plait::onnx
