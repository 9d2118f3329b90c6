#include "backends/ascend/recipes/recipes.h"
#include "graph/known_values.h"

// Reductions, running sums and matrix products. Half types are summed in float32.

namespace plait::ascend {
namespace {

Expr terms_of(const Node& reduction) {
  const Shape& shape = shape_of(reduction.inputs[0]);
  return element_count(
      map_each(reduction.as<Reduce>()->axes, [&](int axis) { return shape[axis]; }));
}

/// Room for what a reduction gives before it is rounded, which for no terms is its identity.
View accumulator(Writer& writer, const Node& reduction, DType dtype) {
  View totals = writer.temporary(dtype, reduction.types[0].shape);
  fill_if_empty(writer, totals, terms_of(reduction),
                identity_of(reduction.as<Reduce>()->op, dtype));
  return totals;
}

/// Whether each element of `divisor` is the size `terms`.
bool repeats_size(const Tensor& divisor, const Expr& terms) {
  if (const std::optional<Scalar> known = repeated_constant(divisor)) {
    return terms.constant() && known->real() == static_cast<double>(terms.offset());
  }
  const std::optional<Tensor> single = repeated_element(divisor);
  return single && is_map(*single, MapOp::Cast) && formula_of(input_of(*single)) == terms;
}

/// Whether the operands and the result have one type, which CANN then sums in its own way.
bool is_plain_product(const Node& node) {
  const auto is_alike = [&](const Tensor& x) { return x.dtype() == node.types[0].dtype; };
  return is_float(node.types[0].dtype) && std::ranges::all_of(node.inputs, is_alike);
}

Views multiply(Writer& writer, const Node& node, decltype(aclnn::matmul) operation,
               const View& left, const View& right) {
  const View result = target(writer, node);
  fill_if_empty(writer, result, left.sizes.back(), Scalar::from_integer(0, result.dtype));
  const Shape matrices = joined(part(left.sizes, 0, left.rank() - 1), {right.sizes.back()});
  writer.call(operation, left, right, result.relabelled(matrices), writer.cube_math());
  return {result};
}

}  // namespace

Results recipes::summed(Writer& writer, const Node& node, aclnn::Summing operation) {
  const DType dtype = node.types[0].dtype;
  const View totals = accumulator(writer, node, arithmetic_type(dtype));
  writer.call(operation, read(writer, node.inputs[0]), axis_list(node.as<Reduce>()->axes), true,
              totals.dtype, totals);
  return Views{convert(writer, totals, dtype)};
}

Results recipes::averaged(Writer& writer, const Node& node, aclnn::Summing operation) {
  const Node& sum = Node::of(node.inputs[0]);
  const auto* reduction = sum.as<Reduce>();
  const DType dtype = node.types[0].dtype;
  if (reduction == nullptr || reduction->op != MapOp::Add || !is_float(dtype) || is_half(dtype) ||
      !repeats_size(node.inputs[1], terms_of(sum))) {
    return std::nullopt;
  }
  const View means = target(writer, node);
  fill_if_empty(writer, means, terms_of(sum),
                Scalar::from_real(std::numeric_limits<double>::quiet_NaN(), dtype));
  writer.call(operation, read(writer, sum.inputs[0]), axis_list(reduction->axes), true, dtype,
              means);
  return Views{means};
}

Results recipes::extreme(Writer& writer, const Node& node, aclnn::Extreme operation) {
  const View found = accumulator(writer, node, node.types[0].dtype);
  writer.call(operation, read(writer, node.inputs[0]), axis_list(node.as<Reduce>()->axes), true,
              found);
  return Views{found};
}

Results recipes::whole_product(Writer& writer, const Node& node, decltype(aclnn::prod) operation) {
  if (element_count(node.types[0].shape) != 1) return std::nullopt;
  const DType dtype = node.types[0].dtype;
  const View total = accumulator(writer, node, arithmetic_type(dtype));
  writer.call(operation, read(writer, node.inputs[0]), total.dtype, total.relabelled({}));
  return Views{convert(writer, total, dtype)};
}

Results recipes::product(Writer& writer, const Node& node, decltype(aclnn::prod_dim) operation) {
  View value = read(writer, node.inputs[0]);
  for (const int axis : node.as<Reduce>()->axes) {
    const View next =
        writer.temporary(arithmetic_type(value.dtype), value.narrowed(axis, 0, 1).sizes);
    fill_if_empty(writer, next, value.sizes[axis], Scalar::from_integer(1, next.dtype));
    writer.call(operation, value, int64_t{axis}, true, next.dtype, next);
    value = next;
  }
  return Views{convert(writer, value, node.types[0].dtype)};
}

Results recipes::running_sum(Writer& writer, const Node& node, decltype(aclnn::cumsum) operation) {
  const View x = read(writer, node.inputs[0]);
  const View sums = writer.temporary(arithmetic_type(x.dtype), x.sizes);
  writer.call(operation, x, int64_t{node.as<Scan>()->axis}, sums.dtype, sums);
  return Views{convert(writer, sums, x.dtype)};
}

Results recipes::one_product(Writer& writer, const Node& node, decltype(aclnn::matmul) operation) {
  const Shape& shape = shape_of(node.inputs[1]);
  const int batch = count(shape) - 2;
  if (!is_plain_product(node) || element_count(part(shape, 0, batch)) != 1) return std::nullopt;
  const Views both = read_all(writer, node.inputs);
  const Expr rows = element_count(part(both[0].sizes, 0, batch + 1));
  return multiply(writer, node, operation, reshaped(writer, both[0], {rows, shape[batch]}),
                  both[1].permuted({batch, batch + 1}));
}

Results recipes::batched_product(Writer& writer, const Node& node,
                                 decltype(aclnn::matmul) operation) {
  if (!is_plain_product(node)) return std::nullopt;
  const Shape& shape = node.types[0].shape;
  const Shape batch = part(shape, 0, count(shape) - 2);
  const Views both = map_each(read_all(writer, node.inputs), [&](const View& x) {
    const Shape matrix = part(x.sizes, count(batch), x.rank());
    return reshaped(writer, x.repeated(joined(batch, matrix)),
                    joined({element_count(batch)}, matrix));
  });
  return multiply(writer, node, operation, both[0], both[1]);
}

}  // namespace plait::ascend
