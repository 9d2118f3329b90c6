#include <cmath>

#include "backends/ascend/recipes/recipes.h"
#include "graph/known_values.h"

// CANN does not say what its casts and divisions make of values without a result, so the recipes
// keep those away from it.

namespace plait::ascend {
namespace {

View saturated(Writer& writer, View x, DType dtype) {
  x = convert(writer, x, arithmetic_type(x.dtype));
  const double low = Scalar::lowest(dtype).real();
  const double beyond = std::ldexp(1.0, bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0));
  const View is_beyond = compare(writer, aclnn::ge, x, like(writer, x, beyond));
  const View fits = compare(writer, aclnn::lt, x, like(writer, x, beyond));
  const View within = choose(writer, fits, apply(writer, aclnn::maximum, x, like(writer, x, low)),
                             like(writer, x, 0));
  const View highest = writer.constant(Scalar::highest(dtype)).repeated(x.sizes);
  return choose(writer, is_beyond, highest, convert(writer, within, dtype));
}

/// `divide` gets neither 0 nor -1 as a divisor, which alone can overflow.
template <class Divide>
Views divided_safely(Writer& writer, const Node& node, const Divide& divide) {
  const View x = read(writer, node.inputs[0]);
  const View y = read(writer, node.inputs[1]);
  const std::optional<Scalar> known = repeated_constant(node.inputs[1]);
  if (known && known->real() > 0) return {divide(x, y)};
  View is_special = compare(writer, aclnn::eq, y, like(writer, y, 0));
  if (is_signed_integer(y.dtype)) {
    is_special = apply(writer, aclnn::logical_or, is_special,
                       compare(writer, aclnn::eq, y, like(writer, y, -1)));
  }
  // For those two, the product is the quotient.
  const View quotient = divide(x, choose(writer, is_special, like(writer, y, 1), y));
  return {choose(writer, is_special, apply(writer, aclnn::mul, x, y), quotient)};
}

/// The k for which a mask holds from diagonal k upwards.
std::optional<int64_t> lowest_diagonal(const Tensor& mask) {
  const int rank = rank_of(mask);
  const Reindex* view = as_view(mask);
  const Tensor& test = view != nullptr ? input_of(mask) : mask;
  if (rank < 2 || !is_map(test, MapOp::LessEqual)) return std::nullopt;
  const std::optional<Expr> limit = formula_of(input_of(test, 0));
  const std::optional<Expr> place = formula_of(input_of(test, 1));
  if (!limit || !place) return std::nullopt;
  const Indices at = identity_indices(shape_of(mask));
  const Expr margin = substitute_indices(*place - *limit, view != nullptr ? view->indices : at);
  return (at[rank - 1] - at[rank - 2] - margin).constant();
}

}  // namespace

Results recipes::unary(Writer& writer, const Node& node, aclnn::Unary operation) {
  return Views{apply(writer, operation, read(writer, node.inputs[0]))};
}

Results recipes::binary(Writer& writer, const Node& node, aclnn::Binary operation) {
  const Views both = read_all(writer, node.inputs);
  return Views{apply_as(writer, node.types[0].dtype, operation, std::array{both[0], both[1]})};
}

/// The graph writes `x > 0` as `0 < x`.
Results recipes::turned_around(Writer& writer, const Node& node, aclnn::Binary operation) {
  if (!repeated_element(node.inputs[0])) return std::nullopt;
  const Views both = read_all(writer, node.inputs);
  return Views{compare(writer, operation, both[1], both[0])};
}

Results recipes::scaled(Writer& writer, const Node& node, aclnn::Scaled operation) {
  const Views both = read_all(writer, node.inputs);
  return Views{apply(writer, operation, both[0], both[1])};
}

Results recipes::flooring(Writer& writer, const Node& node, aclnn::Binary operation) {
  return divided_safely(
      writer, node, [&](const View& x, const View& y) { return apply(writer, operation, x, y); });
}

Results recipes::truncating(Writer& writer, const Node& node, decltype(aclnn::div_mod) operation) {
  return divided_safely(writer, node, [&](const View& x, const View& y) {
    constexpr int32_t towards_zero = 1;
    return apply_as(writer, x.dtype, operation, std::array{x, y}, towards_zero);
  });
}

Results recipes::converted(Writer& writer, const Node& node, decltype(aclnn::cast) operation) {
  const DType from = node.inputs[0].dtype();
  const DType dtype = node.types[0].dtype;
  // CANN may go by way of a wider float, which would round a large integer twice.
  if (is_integer(from) && bit_width(from) == 64 && dtype == DType::BFloat16) return std::nullopt;
  const View x = read(writer, node.inputs[0]);
  if (dtype == DType::Bool) return Views{compare(writer, aclnn::ne, x, like(writer, x, 0))};
  if (is_float(x.dtype) && is_integer(dtype)) return Views{saturated(writer, x, dtype)};
  return Views{apply_as(writer, dtype, operation, std::array{x}, dtype)};
}

Results recipes::selected(Writer& writer, const Node& node, decltype(aclnn::where) operation) {
  const Views all = read_all(writer, node.inputs);
  return Views{apply_as(writer, all[1].dtype, operation, std::array{all[0], all[1], all[2]})};
}

Results recipes::upper_triangle(Writer& writer, const Node& node, decltype(aclnn::triu) operation) {
  const std::optional<int64_t> diagonal = lowest_diagonal(node.inputs[0]);
  const std::optional<Scalar> rest = repeated_constant(node.inputs[2]);
  if (!diagonal || !rest || rest->integer() != 0) return std::nullopt;
  return produce(writer, node, operation, read(writer, node.inputs[1]), *diagonal);
}

}  // namespace plait::ascend
