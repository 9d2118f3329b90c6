#include "graph/map_op.h"

#include <array>
#include <limits>

namespace plait {
namespace {

constexpr unsigned flag_of(TypeKind kind) { return 1U << static_cast<int>(kind); }

constexpr unsigned bools = flag_of(TypeKind::Bool);
constexpr unsigned integers = flag_of(TypeKind::Integer);
constexpr unsigned floats = flag_of(TypeKind::Float);
constexpr unsigned complexes = flag_of(TypeKind::Complex);
constexpr unsigned strings = flag_of(TypeKind::String);
constexpr unsigned narrow_floats = flag_of(TypeKind::NarrowFloat);
constexpr unsigned bits = bools | integers;
constexpr unsigned reals = integers | floats;
constexpr unsigned inexact = floats | complexes;
constexpr unsigned numbers = reals | complexes;
constexpr unsigned ordered = bools | reals;

constexpr bool costly = true;

struct Description {
  std::string_view name;
  int arity;
  unsigned types;
  bool is_costly = false;
};

/// The rows are in the order of MapOp.
constexpr auto descriptions = std::to_array<Description>({
    {"cast", 1, ordered | narrow_floats},
    {"copy", 1, ordered},
    {"negate", 1, numbers},
    {"abs", 1, reals},
    {"sign", 1, ordered},
    {"relu", 1, reals},
    {"not", 1, bits},
    {"floor", 1, floats},
    {"ceil", 1, floats},
    {"trunc", 1, floats},
    {"round", 1, floats},
    {"sqrt", 1, inexact, costly},
    {"cbrt", 1, floats, costly},
    {"exp", 1, inexact, costly},
    {"expm1", 1, inexact, costly},
    {"log", 1, inexact, costly},
    {"log1p", 1, inexact, costly},
    {"log2", 1, inexact, costly},
    {"log10", 1, inexact, costly},
    {"sigmoid", 1, inexact, costly},
    {"erf", 1, floats, costly},
    {"erfc", 1, floats, costly},
    {"sin", 1, inexact, costly},
    {"cos", 1, inexact, costly},
    {"tan", 1, inexact, costly},
    {"asin", 1, inexact, costly},
    {"acos", 1, inexact, costly},
    {"atan", 1, inexact, costly},
    {"sinh", 1, inexact, costly},
    {"cosh", 1, inexact, costly},
    {"tanh", 1, inexact, costly},
    {"asinh", 1, inexact, costly},
    {"acosh", 1, inexact, costly},
    {"atanh", 1, inexact, costly},
    {"real", 1, complexes},
    {"imag", 1, complexes},
    {"complex", 2, floats},
    {"add", 2, numbers},
    {"subtract", 2, numbers},
    {"multiply", 2, numbers},
    {"divide", 2, numbers, costly},
    {"remainder", 2, reals, costly},
    {"floor_divide", 2, integers, costly},
    {"modulo", 2, reals, costly},
    {"power", 2, numbers, costly},
    {"atan2", 2, floats, costly},
    {"hypot", 2, floats, costly},
    {"copysign", 2, floats},
    {"nextafter", 2, floats},
    {"maximum", 2, ordered},
    {"minimum", 2, ordered},
    {"and", 2, bits},
    {"or", 2, bits},
    {"xor", 2, bits},
    {"shift_left", 2, integers},
    {"shift_right", 2, integers},
    {"equal", 2, bools | numbers | narrow_floats},
    {"less", 2, ordered | narrow_floats},
    {"less_equal", 2, ordered | narrow_floats},
    {"select", 3, bools | numbers | strings | narrow_floats},
    {"call", 0, floats, costly},
    {"table", 1, integers},
});
static_assert(descriptions.size() == static_cast<size_t>(MapOp::Table) + 1);

const Description& describe(MapOp op) { return descriptions[static_cast<size_t>(op)]; }

}  // namespace

int arity(MapOp op) { return describe(op).arity; }
bool is_costly(MapOp op) { return describe(op).is_costly; }
bool accepts(MapOp op, DType dtype) { return (describe(op).types & flag_of(kind_of(dtype))) != 0; }
std::string to_string(MapOp op) { return std::string(describe(op).name); }

bool is_comparison(MapOp op) {
  return op == MapOp::Equal || op == MapOp::Less || op == MapOp::LessEqual;
}

DType result_type_of(MapOp op, DType dtype) {
  if (is_comparison(op)) return DType::Bool;
  if (op == MapOp::Real || op == MapOp::Imag) return real_type(dtype);
  return op == MapOp::Complex ? complex_type(dtype) : dtype;
}

Scalar identity_of(MapOp op, DType dtype) {
  if (op == MapOp::Add) return Scalar::from_integer(0, dtype);
  if (op == MapOp::Multiply) return Scalar::from_integer(1, dtype);
  if (!is_float(dtype)) {
    return op == MapOp::Maximum ? Scalar::lowest(dtype) : Scalar::highest(dtype);
  }
  const double infinity = std::numeric_limits<double>::infinity();
  return Scalar::from_real(op == MapOp::Maximum ? -infinity : infinity, dtype);
}

}  // namespace plait
