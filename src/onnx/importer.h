#pragma once

#include "compiler/model.h"
#include "onnx/proto.h"

namespace plait::onnx {

/// Builds the graph of a model that has passed check_support, and returns its outputs.
Tensors import_model(const ModelProto& model, Tracer& tracer, const ModelTrace& trace);

}  // namespace plait::onnx
