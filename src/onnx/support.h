#pragma once

#include "onnx/proto.h"

namespace plait::onnx {

/// Refuses a model that uses unsupported operators, in one error that lists them all, and one whose
/// functions nest too deep or expand to too many nodes.
void check_support(const ModelProto& model);

}  // namespace plait::onnx
