#include "base/terms.h"
#include "graph/known_values.h"
#include "graph/pending.h"
#include "graph/primitives.h"
#include "graph/rows.h"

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

/// A short Iota is folded into its values as soon as it is made. This function finds its formula
/// again.
std::optional<Expr> fit_line(const Tensor& tensor) {
  const std::optional<std::vector<Expr>> values = known_values(tensor);
  if (!values || values->empty() || !std::ranges::all_of(*values, is_modest)) return std::nullopt;
  const Shape& shape = shape_of(tensor);
  const Shape strides = row_major_strides(shape);
  Expr line = values->front();
  for (const int axis : varying_axes(shape)) {
    line = line +
           ((*values)[strides[axis].offset()] - values->front()) * Expr::index(axis, shape[axis]);
  }
  for (int position = 0; position < count(*values); ++position) {
    if (substitute_indices(line, unflatten_index(position, shape)) != (*values)[position]) {
      return std::nullopt;
    }
  }
  return line;
}

}  // namespace

std::optional<Expr> combine_formulas(MapOp op, const std::vector<Expr>& operands) {
  if (!std::ranges::all_of(operands, is_modest)) return std::nullopt;
  std::optional<Expr> result = combine(op, operands.front(), operands.back());
  return result && is_modest(*result) ? result : std::nullopt;
}

std::optional<Expr> formula_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::Int64) return std::nullopt;
  const auto lock = lock_graph(tensor);
  if (const auto* positions = as<Iota>(tensor)) return positions->value;
  const Reindex* view = as_view(tensor);
  const std::optional<Expr> formula = fit_line(view != nullptr ? input_of(tensor) : tensor);
  return formula && view != nullptr ? substitute_indices(*formula, view->indices) : formula;
}

}  // namespace plait
