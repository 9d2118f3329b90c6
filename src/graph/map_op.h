#pragma once

#include <cstdint>
#include <string>

#include "base/scalar.h"

namespace plait {

/// The elementwise operations. Each is defined for every input: docs/numerics.md says how.
enum class MapOp : uint8_t {
  Cast,
  /// A copy changes nothing, but is always stored, which gives a view memory in the view's own
  /// order.
  Copy,
  Negate,
  Abs,
  Sign,
  Relu,
  Not,
  Floor,
  Ceil,
  Trunc,
  Round,
  Sqrt,
  Cbrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Log2,
  Log10,
  Sigmoid,
  Erf,
  Erfc,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Real,
  Imag,
  /// Builds a complex number from a real and an imaginary part.
  Complex,
  Add,
  Subtract,
  Multiply,
  /// Division truncates for integers.
  Divide,
  /// A remainder has the sign of the dividend.
  Remainder,
  /// FloorDivide, which is for integers, and the modulo after it round the quotient down.
  FloorDivide,
  Modulo,
  Power,
  Atan2,
  Hypot,
  CopySign,
  NextAfter,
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
  /// A registered scalar function, of any number of operands.
  Call,
  /// A function of one byte, given by its 256 values. It is no primitive: only a pass makes it.
  Table,
};

int arity(MapOp op);
bool is_comparison(MapOp op);
/// Whether `op` takes many instructions, so that a result is better kept than computed again.
bool is_costly(MapOp op);
/// Whether it is costly, and no single instruction either.
inline bool is_function_call(MapOp op) {
  return is_costly(op) && op != MapOp::Divide && op != MapOp::Sqrt;
}
bool accepts(MapOp op, DType dtype);
/// The element type that `op` gives for operands of type `dtype`. A Cast may give any.
DType result_type_of(MapOp op, DType dtype);
std::string to_string(MapOp op);

/// The value that a reduction by Add, Multiply, Maximum or Minimum starts from.
Scalar identity_of(MapOp op, DType dtype);

}  // namespace plait
