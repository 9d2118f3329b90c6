#pragma once

#include "frontends/onnx/wire.h"
#include "plait/model.h"

namespace plait::onnx {

/// Reads a ValueInfoProto. Without `needs_type`, whatever it leaves out keeps its default.
TensorInfo read_value_info(Message message, bool needs_type);

}  // namespace plait::onnx
