#include "graph/known_values.h"

#include "base/terms.h"
#include "graph/assumptions.h"
#include "graph/pending.h"
#include "graph/primitives.h"
#include "graph/rows.h"

namespace plait {
namespace {

using Values = std::vector<Expr>;

bool can_be_known(const TensorType& type) {
  return (is_integer(type.dtype) || type.dtype == DType::Bool) && type.dtype != DType::UInt64 &&
         is_static(type.shape) && element_count(type.shape).offset() <= known_values_limit;
}

/// Truth is 1 or 0, so that comparisons of sizes stay within the algebra.
Expr is_positive(const Expr& value) { return minimum(maximum(value, 0), 1); }
Expr is_not_zero(const Expr& value) { return is_positive(value) + is_positive(-value); }

/// Passes fold too, but after the trace is over, when it is too late to add a guard.
bool is_at_least(const Expr& left, const Expr& right) {
  return Assumptions::is_active() ? assume_at_least(left, right) : is_nonnegative(left - right);
}

std::optional<Expr> fold_division(MapOp op, const Expr& dividend, const Expr& divisor) {
  if (!is_at_least(divisor, 1)) return std::nullopt;
  if (op == MapOp::FloorDivide) return floor_divide(dividend, divisor);
  if (op == MapOp::Modulo) return modulo(dividend, divisor);
  const Expr sign = is_at_least(dividend, 0) ? 1 : -1;
  if (sign == -1 && !is_at_least(0, dividend)) return std::nullopt;
  return sign * (op == MapOp::Divide ? floor_divide : modulo)(sign * dividend, divisor);
}

/// Exporters compare each size with -1, which stands for "as it is". The algebra cannot always show
/// that a product of sizes is not negative, and its answer would be too complex to fold further.
bool is_size_against_marker(const Expr& size, const Expr& marker) {
  return marker == -1 && !size.constant() && !depends_on_data(size) && is_at_least(size, 0);
}

std::optional<Expr> fold_logic(MapOp op, const Values& x) {
  switch (op) {
    case MapOp::Cast: return is_not_zero(x[0]);
    case MapOp::Not: return 1 - x[0];
    case MapOp::And: return minimum(x[0], x[1]);
    case MapOp::Or: return maximum(x[0], x[1]);
    case MapOp::Xor: return is_not_zero(x[0] - x[1]);
    case MapOp::Equal: return is_size_against_marker(x[0], x[1]) ? 0 : 1 - is_not_zero(x[0] - x[1]);
    case MapOp::Less: return is_positive(x[1] - x[0]);
    case MapOp::LessEqual: return 1 - is_positive(x[0] - x[1]);
    default: return std::nullopt;
  }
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

std::optional<Expr> fold_map(MapOp op, const Values& x, DType result) {
  switch (op) {
    case MapOp::Abs: return maximum(x[0], -x[0]);
    case MapOp::FloorDivide:
    case MapOp::Modulo:
    case MapOp::Divide:
    case MapOp::Remainder: return fold_division(op, x[0], x[1]);
    case MapOp::Select: return x[0] * x[1] + (1 - x[0]) * x[2];
    default: break;
  }
  if (std::optional<Expr> value = combine(op, x.front(), x.back())) return value;
  if (result == DType::Bool) return fold_logic(op, x);
  return op == MapOp::Cast ? std::optional(x[0]) : std::nullopt;
}

/// Computes one element of a node at a time.
struct Folder {
  std::optional<Expr> read(int operand, const Indices& at) const {
    const auto offset = flatten_index(at, shape_of(node.inputs[operand])).constant();
    if (!offset || *offset < 0 || *offset >= count(operands[operand])) return std::nullopt;
    return operands[operand][*offset];
  }

  std::optional<Expr> operator()(const Iota& iota) const {
    return substitute_indices(iota.value, position);
  }

  std::optional<Expr> operator()(const Map& map) const {
    const int64_t offset = flatten_index(position, node.types[0].shape).offset();
    const Values row = map_each(operands, [&](const Values& values) { return values[offset]; });
    return fold_map(map.op, row, node.types[0].dtype);
  }

  std::optional<Expr> operator()(const Reindex& view) const {
    const Values conditions = substitute_indices(view.conditions, position);
    if (!is_static(conditions)) return std::nullopt;
    if (!std::ranges::all_of(conditions, is_nonnegative)) return read(1, {});
    return read(0, substitute_indices(view.indices, position));
  }

  std::optional<Expr> operator()(const Concat& concat) const {
    Indices at = position;
    int piece = 0;
    for (; at[concat.axis].offset() >= shape_of(node.inputs[piece])[concat.axis].offset();
         ++piece) {
      at[concat.axis] = at[concat.axis] - shape_of(node.inputs[piece])[concat.axis];
    }
    return read(piece, at);
  }

  std::optional<Expr> operator()(const Gather& gather) const {
    Indices at = substitute_indices(gather.indices, position);
    for (int n = 0; n < count(gather.axes); ++n) {
      const std::optional<Expr> index = read(n + 1, position);
      const int64_t extent = shape_of(node.inputs[0])[gather.axes[n]].offset();
      if (!index || index->bounds().low < -extent || index->bounds().high >= extent) {
        return std::nullopt;
      }
      at[gather.axes[n]] = modulo(*index, extent);
    }
    return read(0, at);
  }

  std::optional<Expr> operator()(const Reduce& reduce) const {
    const DType dtype = node.types[0].dtype;
    if (element_count(node.types[0].shape) != 1) return std::nullopt;
    if (operands[0].empty()) return identity_of(reduce.op, dtype).integer();
    std::optional<Expr> total = operands[0][0];
    for (int n = 1; n < count(operands[0]) && total && !is_too_complex({*total}); ++n) {
      total = fold_map(reduce.op, {*total, operands[0][n]}, dtype);
    }
    return total;
  }

  template <class Other>
  std::optional<Expr> operator()(const Other& /*operation*/) const {
    return std::nullopt;
  }

  const Node& node;
  std::vector<Values> operands;
  Indices position;
};

/// Arithmetic on real sizes and positions stays far from overflow. A hash or a sentinel does not,
/// and must wrap in a kernel.
bool has_small_coefficients(const Expr& value) {
  return std::ranges::all_of(all_terms(value), [](const Term& term) {
    return term.coefficient == static_cast<int32_t>(term.coefficient);
  });
}

bool is_modest(const Expr& value) {
  const auto is_short = [](const Term& term) { return term.factors.size() <= 3; };
  return !is_too_complex({value}) && has_small_coefficients(value) &&
         std::ranges::all_of(value.terms(), is_short);
}

/// A number wraps when it is stored. An expression cannot, so it must fit.
bool fits(const Expr& value, DType dtype) {
  if (value.constant() || dtype == DType::Bool) return true;
  if (dtype == DType::Int64) return has_small_coefficients(value);
  return is_at_least(value, Scalar::lowest(dtype).integer()) &&
         is_at_least(Scalar::highest(dtype).integer(), value);
}

std::optional<Tensor> fold_elements(Folder& folder, const TensorType& type) {
  const Sizes sizes = evaluate(type.shape, {});
  Values values;
  if (contains(sizes, 0)) return literal(type.dtype, sizes, values);
  Sizes position(sizes.size());
  do {
    folder.position = to_shape(position);
    const std::optional<Expr> value = std::visit(folder, folder.node.operation);
    if (!value || is_too_complex({*value}) || !fits(*value, type.dtype)) return std::nullopt;
    values.push_back(*value);
  } while (advance(position, sizes));
  return literal(type.dtype, sizes, std::move(values));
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

std::optional<Values> known_values(const Tensor& tensor) {
  if (const auto* literal = as<Literal>(tensor)) return literal->values;
  if (as<Constant>(tensor) == nullptr || !can_be_known(type_of(tensor))) return std::nullopt;
  const Array& array = array_of(tensor);
  return map_each(sequence(0, static_cast<int>(array.size())),
                  [&](int position) { return Expr(array.at(position).integer()); });
}

std::optional<Tensor> fold_known_values(const Tensor& tensor) {
  if (!can_be_known(type_of(tensor)) || as<Input>(tensor) != nullptr) return std::nullopt;
  Folder folder{Node::of(tensor), {}, {}};
  for (const Tensor& operand : folder.node.inputs) {
    std::optional<Values> values = known_values(operand);
    if (!values) return std::nullopt;
    folder.operands.push_back(std::move(*values));
  }
  try {
    return fold_elements(folder, type_of(tensor));
  } catch (const ArgumentError&) {
    return std::nullopt;  // The arithmetic overflowed. A kernel will do it, and wrap.
  }
}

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
