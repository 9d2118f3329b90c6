#pragma once

#include "frontends/onnx/proto.h"
#include "program/model.h"

namespace plait::onnx {

/// Builds the graph of a model that has passed check_support, and returns its outputs.
Tensors import_model(const ModelProto& model, Tracer& tracer, const ModelTrace& trace);

}  // namespace plait::onnx
