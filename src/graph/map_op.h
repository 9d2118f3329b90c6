#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/scalar.h"

namespace plait {

/// The elementwise operations. Each is defined for every input: docs/numerics.md says how.
enum class MapOp : uint8_t {
  Cast,
  Negate,
  Abs,
  Not,
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Log,
  Log1p,
  Tanh,
  Erf,
  Sin,
  Cos,
  Add,
  Subtract,
  Multiply,
  /// Truncates for integers.
  Divide,
  /// Has the sign of the dividend.
  Remainder,
  Power,
  Maximum,
  Minimum,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Equal,
  Less,
  LessEqual,
  Select,
};

int arity(MapOp op);
bool is_comparison(MapOp op);
/// Whether it takes many instructions, so that a result is better kept than computed again.
bool is_costly(MapOp op);
bool accepts(MapOp op, DType dtype);
std::string to_string(MapOp op);

/// The value that a reduction by Add, Multiply, Maximum or Minimum starts from.
Scalar identity_of(MapOp op, DType dtype);

}  // namespace plait
