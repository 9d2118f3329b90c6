#pragma once

#include <cstdint>
#include <string>

#include "plait/dtype.h"

namespace plait {

/// In promotion, an operand of a later kind decides the type over one of an earlier kind.
enum class TypeKind : uint8_t { Bool, Integer, Float, Complex, NarrowFloat, String };
TypeKind kind_of(DType dtype);

bool is_float(DType dtype);
bool is_half(DType dtype);
bool is_complex(DType dtype);
/// Whether the type is a float or complex, so that its tensors have derivatives.
inline bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
/// Whether the type is a signed or unsigned integer. Bool is neither.
bool is_integer(DType dtype);
bool is_signed_integer(DType dtype);
/// Gives the bytes of one element, and 1 for a type of less than a byte. `byte_count` knows about
/// packing.
int byte_width(DType dtype);

/// The type of each part of a complex number, and any other type itself.
DType real_type(DType dtype);
/// The narrowest complex type whose parts hold this float type.
DType complex_type(DType dtype);

/// The type that arithmetic is done in: float32 for the half types, else the type itself.
DType arithmetic_type(DType dtype);

/// The short name used in graphs and messages, such as "f32".
std::string to_string(DType dtype);

}  // namespace plait
