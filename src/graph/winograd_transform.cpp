#include "graph/winograd_transform.h"

#include "graph/primitives.h"

namespace plait {
namespace {

Tensor transformed_line(const Tensor& source, int axis, const std::vector<double>& coefficients) {
  Shape shape = shape_of(source);
  shape[axis] = 1;
  Indices at = identity_indices(shape);
  const DType dtype = source.dtype();
  Tensor total;
  for (int n = 0; n < count(coefficients); ++n) {
    if (coefficients[n] == 0) continue;
    at[axis] = n;
    const Tensor factor = reindex(constant(Scalar::from_real(coefficients[n], dtype)), shape, {});
    const Tensor term = map(MapOp::Multiply, {reindex(source, shape, at), factor}, dtype);
    total = Node::is_set(total) ? map(MapOp::Add, {total, term}, dtype) : term;
  }
  return total;
}

}  // namespace

std::string to_string(const WinogradTransform& transform) {
  const auto row_text = [](const std::vector<double>& row) { return join(row, " "); };
  return text("axis {} by [{}]", transform.axis, join(map_each(transform.matrix, row_text)));
}

std::optional<WinogradTransform> WinogradTransform::of(const Node& node) {
  if (!is_winograd_transform(node)) return std::nullopt;
  return attributes_of<WinogradTransform>(node);
}

Tensor WinogradTransform::operator()(const Tensor& source) const {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    const auto line = [&](const auto& row) { return transformed_line(operands[0], axis, row); };
    return {concat_pieces(map_each(matrix, line), axis)};
  };
  return composite(std::string(winograd_transform_name), *this, {source}, definition)[0];
}

Tensor CheckedWinogradTransform::operator()(const Tensor& terms) const {
  const Shape shape = part(shape_of(left), 0, rank_of(terms));
  const auto definition = [&](const Tensors& all) -> Tensors {
    const Tensor products = map(MapOp::Multiply, {all[Left], all[Right]}, terms.dtype());
    const Tensor sums = reduce(MapOp::Add, products, sequence(count(shape), rank_of(left)));
    const Indices summed(rank_of(left) - count(shape));
    return {reindex(sums, shape, joined(identity_indices(shape), summed))};
  };
  const Tensor source = WinogradTransform{transform.axis - 1, transform.matrix}(terms);
  return composite(std::string(winograd_transform_name), transform,
                   {source, terms, iota(shape, margin), left, right}, definition)[0];
}

}  // namespace plait
