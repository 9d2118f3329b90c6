#pragma once

#include "frontends/onnx/proto.h"

namespace plait::onnx {

/// What a model takes beside its inputs.
struct Needs {
  bool random_numbers = false;
};

/// Refuses a model that uses unsupported operators, in one error that lists them all, and one whose
/// functions nest too deep or expand to too many nodes.
Needs check_support(const ModelProto& model);

}  // namespace plait::onnx
