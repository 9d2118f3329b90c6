#include "graph/map_op.h"

#include <array>
#include <limits>

namespace plait {
namespace {

constexpr unsigned bools = 1;
constexpr unsigned integers = 2;
constexpr unsigned floats = 4;
constexpr unsigned numbers = integers | floats;
constexpr unsigned anything = bools | numbers;

struct Description {
  std::string_view name;
  int arity;
  unsigned types;
  bool is_costly = false;
};

/// In the order of MapOp.
constexpr auto descriptions = std::to_array<Description>({
    {"cast", 1, anything},        {"negate", 1, numbers},
    {"abs", 1, numbers},          {"not", 1, bools | integers},
    {"floor", 1, floats},         {"ceil", 1, floats},
    {"round", 1, floats},         {"sqrt", 1, floats, true},
    {"exp", 1, floats, true},     {"log", 1, floats, true},
    {"log1p", 1, floats, true},   {"tanh", 1, floats, true},
    {"erf", 1, floats, true},     {"sin", 1, floats, true},
    {"cos", 1, floats, true},     {"add", 2, numbers},
    {"subtract", 2, numbers},     {"multiply", 2, numbers},
    {"divide", 2, numbers, true}, {"remainder", 2, numbers, true},
    {"power", 2, floats, true},   {"maximum", 2, anything},
    {"minimum", 2, anything},     {"and", 2, bools | integers},
    {"or", 2, bools | integers},  {"xor", 2, bools | integers},
    {"shift_left", 2, integers},  {"shift_right", 2, integers},
    {"equal", 2, anything},       {"less", 2, anything},
    {"less_equal", 2, anything},  {"select", 3, anything},
});

const Description& describe(MapOp op) { return descriptions[static_cast<size_t>(op)]; }

}  // namespace

int arity(MapOp op) { return describe(op).arity; }
bool is_costly(MapOp op) { return describe(op).is_costly; }
std::string to_string(MapOp op) { return std::string(describe(op).name); }

bool is_comparison(MapOp op) {
  return op == MapOp::Equal || op == MapOp::Less || op == MapOp::LessEqual;
}

bool accepts(MapOp op, DType dtype) {
  if (dtype == DType::Bool) return (describe(op).types & bools) != 0;
  return (describe(op).types & (is_float(dtype) ? floats : integers)) != 0;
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
