#pragma once

#include <cstdint>
#include <string>

#include "plait/dtype.h"

namespace plait {

bool is_float(DType dtype);
bool is_half(DType dtype);
/// Whether the type is a signed or unsigned integer. Bool is neither.
bool is_integer(DType dtype);
bool is_signed_integer(DType dtype);
int byte_width(DType dtype);

/// The type that arithmetic is done in: float32 for the half types, else the type itself.
DType arithmetic_type(DType dtype);

/// The short name used in graphs and messages, such as "f32".
std::string to_string(DType dtype);

}  // namespace plait
