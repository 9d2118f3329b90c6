#pragma once

#include <cstdint>

#include "plait/dtype.h"

namespace plait::onnx {

/// The type with this number in TensorProto.DataType. Throws UnsupportedError if Plait lacks it.
DType element_type(int64_t code);

}  // namespace plait::onnx
