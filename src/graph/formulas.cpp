#include "graph/formulas.h"

#include "base/terms.h"
#include "graph/primitives.h"

namespace plait {
namespace {

/// Arithmetic on real positions stays below this. A hash does not, and must wrap in a kernel.
bool is_modest(const Expr& value) {
  return !is_too_complex({value}) && std::ranges::all_of(all_terms(value), [](const Term& term) {
    return term.coefficient == static_cast<int32_t>(term.coefficient) && term.factors.size() <= 3;
  });
}

std::optional<Expr> combine(MapOp op, const Expr& x, const Expr& y) {
  const bool can_divide = !y.has_indices() && y.bounds().low >= 1;
  switch (op) {
    case MapOp::Negate: return -x;
    case MapOp::Add: return x + y;
    case MapOp::Subtract: return x - y;
    case MapOp::Multiply:
      return x.has_indices() && y.has_indices() ? std::nullopt : std::optional(x * y);
    case MapOp::FloorDivide: return can_divide ? std::optional(floor_divide(x, y)) : std::nullopt;
    case MapOp::Modulo: return can_divide ? std::optional(modulo(x, y)) : std::nullopt;
    case MapOp::Minimum: return minimum(x, y);
    case MapOp::Maximum: return maximum(x, y);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Expr> combine_formulas(MapOp op, const std::vector<Expr>& operands) {
  if (!std::ranges::all_of(operands, is_modest)) return std::nullopt;
  std::optional<Expr> result = combine(op, operands.front(), operands.back());
  return result && is_modest(*result) ? result : std::nullopt;
}

std::optional<Expr> formula_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::Int64) return std::nullopt;
  if (const auto* positions = as<Iota>(tensor)) return positions->value;
  const std::optional<Tensor> element = repeated_element(tensor);
  if (element && as<Literal>(*element) != nullptr) return as<Literal>(*element)->values[0];
  const std::optional<Scalar> number = repeated_constant(tensor);
  return number && is_modest(number->integer()) ? std::optional<Expr>(number->integer())
                                                : std::nullopt;
}

}  // namespace plait
