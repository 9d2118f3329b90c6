#include "graph/known_values.h"

#include "base/terms.h"
#include "graph/assumptions.h"
#include "graph/primitives.h"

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

std::optional<Expr> fold_map(MapOp op, const Values& x, DType result) {
  switch (op) {
    case MapOp::Negate: return -x[0];
    case MapOp::Abs: return maximum(x[0], -x[0]);
    case MapOp::Add: return x[0] + x[1];
    case MapOp::Subtract: return x[0] - x[1];
    case MapOp::Multiply: return x[0] * x[1];
    case MapOp::FloorDivide:
    case MapOp::Modulo:
    case MapOp::Divide:
    case MapOp::Remainder: return fold_division(op, x[0], x[1]);
    case MapOp::Maximum: return maximum(x[0], x[1]);
    case MapOp::Minimum: return minimum(x[0], x[1]);
    case MapOp::Select: return x[0] * x[1] + (1 - x[0]) * x[2];
    default: break;
  }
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

/// A number wraps when it is stored. An expression cannot, so it must fit.
bool fits(const Expr& value, DType dtype) {
  if (value.constant() || dtype == DType::Bool) return true;
  if (dtype == DType::Int64) {
    // Arithmetic on real sizes stays far from overflow. A hash or a sentinel does not.
    const auto is_modest = [](const Term& term) {
      return term.coefficient == static_cast<int32_t>(term.coefficient);
    };
    return std::ranges::all_of(all_terms(value), is_modest);
  }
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

}  // namespace plait
