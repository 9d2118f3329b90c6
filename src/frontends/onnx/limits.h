#pragma once

#include <cstdint>

#include "frontends/onnx/wire.h"

namespace plait::onnx {

constexpr int64_t node_limit = 1'000'000;
constexpr int nesting_limit = 64;

/// Throws UnsupportedError if a ModelProto has too many nodes or nests its graphs too deep. It only
/// skims the bytes, so a refusal takes no memory, and a reader that comes after it may recurse.
void check_limits(Message model);

}  // namespace plait::onnx
