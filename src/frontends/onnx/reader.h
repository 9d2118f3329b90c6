#pragma once

#include <string_view>

#include "frontends/onnx/proto.h"
#include "frontends/onnx/tensor_reader.h"

namespace plait::onnx {

/// Decodes a ModelProto with all its weights. `name` says in messages where it came from.
ModelProto read_model(const Source& source, std::string_view name);

}  // namespace plait::onnx
