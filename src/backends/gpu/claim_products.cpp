#include "backends/gpu/library_calls.h"
#include "backends/gpu/packed_weights.h"
#include "backends/work.h"
#include "kernel/product_axes.h"
#include "ops/core/core.h"

// Gives large matrix products to a library, each with the bias that is added to it.

namespace plait::gpu {
namespace {

/// With a shorter K or fewer columns, a product is bound by memory, and gains more from its
/// epilogue.
constexpr int64_t shortest_side = 8;

struct Matrices {
  Tensor tensor;
  LibraryOperand operand;
};

/// `tensor` as the library can read it, which may take a copy. A view that is larger than its
/// source, such as the patches of a convolution, is not worth one.
std::optional<Matrices> as_matrices(const Tensor& tensor, const Indices& indices,
                                    const Indices& variables) {
  const auto lies_in_lines = [](const LibraryOperand& operand) {
    const auto is_unit = [&](int axis) {
      return operand.sizes[axis] == 1 || operand.strides[axis] == 1;
    };
    const auto repeats = [&](int axis) {
      return operand.sizes[axis] != 1 && operand.strides[axis].bounds().high <= 0;
    };
    return (is_unit(1) || is_unit(2)) && !repeats(1) && !repeats(2);
  };
  if (as<Reindex>(tensor) != nullptr && as_view(tensor) == nullptr) return std::nullopt;
  const auto direct = strided_operand(tensor, indices, variables);
  if (direct && lies_in_lines(*direct)) return Matrices{tensor, *direct};
  if (as_view(tensor) == nullptr || !is_nonnegative(element_count(shape_of(input_of(tensor))) -
                                                    element_count(shape_of(tensor)))) {
    return std::nullopt;
  }
  const Tensor copy = stored_copy(tensor);
  const auto copied = strided_operand(copy, indices, variables);
  return copied ? std::optional(Matrices{copy, *copied}) : std::nullopt;
}

/// The matrices of a product as the library sees them.
struct ProductOperands {
  Matrices left;
  Matrices right;
  LibraryOperand result;
};

std::optional<ProductOperands> operands_of(const Node& product, const Tensors& factors) {
  kernel::Builder unused;
  kernel::IndexSpace space(unused);
  const kernel::ProductAxes axes(space, product);
  const Shape batch_shape = extents_of(axes.batch);
  const Expr batch = space.variable(element_count(batch_shape));
  const Indices of_batch = unflatten_index(batch, batch_shape);
  Indices leading = axes.leading;
  for (int axis = 0; axis < count(of_batch); ++axis)
    leading[axis] = leading[axis] - axes.batch[axis] + of_batch[axis];

  const auto left = as_matrices(factors[0], joined(leading, {axes.k}), {batch, axes.row, axes.k});
  const auto right = as_matrices(factors[1], joined(of_batch, {axes.k, axes.column}),
                                 {batch, axes.k, axes.column});
  const auto result = strided_operand(product.result(), joined(leading, {axes.column}),
                                      {batch, axes.row, axes.column});
  if (!left || !right || !result) return std::nullopt;
  return ProductOperands{*left, *right, *result};
}

/// `multiply` defines the product without its bias, on the two factors and then `extras`.
Tensor finish_product(ProductOperands operands, const std::optional<Tensor>& bias,
                      const Tensors& extras,
                      const std::function<Tensor(const Tensors&)>& multiply) {
  LibraryCall call{LibraryCall::Kind::Product, bias.has_value()};
  call.operands = {operands.left.operand, operands.right.operand};
  call.operands[1].buffer = 1;
  Tensors given = joined({operands.left.tensor, operands.right.tensor}, extras);
  if (bias) {
    call.operands.push_back({count(given), bias->dtype(), 0, {operands.result.sizes.back()}, {1}});
    given.push_back(*bias);
  }
  operands.result.buffer = count(given);
  call.operands.push_back(operands.result);
  return make_library_call(call, given, [&](const Tensors& inputs) -> Tensors {
    const Tensor sums = multiply(inputs);
    return {bias ? ops::elementwise(MapOp::Add, {sums, inputs.back()}) : sums};
  });
}

/// A library cannot read packed weights, so a step before the call expands them. With few rows that
/// step's result has no elements. The library is then not called, and the GEMV runs in its place.
std::optional<Tensor> call_packed_product(const Node& product, const Tensors& packed,
                                          const std::optional<Tensor>& bias) {
  const DType dtype = product.types[0].dtype;
  const Tensor left = ops::cast(packed[0], dtype);
  const Tensor weights = ops::cast(decoded_weights(product, packed), dtype);
  auto operands = operands_of(product, {left, swapaxes(input("", type_of(weights)), -1, -2)});
  if (!operands) return std::nullopt;
  const Expr is_needed = flag_of(operands->result.sizes[1] - most_gemv_rows);
  if (is_needed == 0) return std::nullopt;
  Expr& columns = operands->right.operand.sizes[2];
  columns = columns * is_needed;
  operands->right.tensor = stored_copy(ops::narrow(weights, rank_of(weights) - 2, 0, columns));
  // A constant zero point or scale belongs in the GEMV's code, rather than in a buffer.
  const auto is_constant = [](const Tensor& x) { return repeated_constant(x).has_value(); };
  Tensors extras = part(packed, 1, count(packed));
  std::erase_if(extras, is_constant);
  return finish_product(*operands, bias, extras, [&](const Tensors& inputs) {
    Tensors own{inputs[0]};
    auto extra = inputs.begin() + 2;
    for (const Tensor& x : part(packed, 1, count(packed))) {
      own.push_back(is_constant(x)
                        ? reindex(constant(repeated_constant(x).value()), shape_of(x), {})
                        : *extra++);
    }
    return Node::make(*product.as<Contract>(), own, product.types)[0];
  });
}

std::optional<Tensor> call_product(const Node& product, const Tensors& factors,
                                   const std::optional<Tensor>& bias) {
  if (is_packed(product)) return call_packed_product(product, factors, bias);
  const auto operands = operands_of(product, factors);
  if (!operands) return std::nullopt;
  return finish_product(*operands, bias, {},
                        [](const Tensors& inputs) { return contract(inputs[0], inputs[1]); });
}

bool is_large_product(const Tensor& tensor, const LibraryOffer& offer) {
  if (as<Contract>(tensor) == nullptr) return false;
  const Expr& depth = shape_of(input_of(tensor)).back();
  return std::min(depth.bounds().high, shape_of(tensor).back().bounds().high) >= shortest_side &&
         is_worth_a_call(element_count(shape_of(tensor)) * depth) &&
         offer(LibraryCall::Kind::Product, tensor.dtype());
}

}  // namespace

Function claim_products(const Function& function, const LibraryOffer& offer) {
  const Uses uses(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        std::optional<Tensor> called;
        if (is_large_product(node.result(), offer))
          called = call_product(node, renamed(node.inputs), std::nullopt);
        // The call without the bias is then left with no reader.
        for (int side = 0; side < 2 && is_map(node.result(), MapOp::Add); ++side) {
          const Tensor& product = node.inputs[side];
          const Tensor other = renamed(node.inputs[1 - side]);
          if (uses.total(product) == 1 && is_large_product(product, offer) &&
              is_vector_along(other, rank_of(other) - 1)) {
            called = call_product(Node::of(product), renamed(Node::of(product).inputs), other);
          }
        }
        return called ? std::optional(Tensors{*called}) : std::nullopt;
      });
}

}  // namespace plait::gpu
