#include "backends/gpu/library_calls.h"
#include "graph/rows.h"
#include "kernel/product_axes.h"
#include "ops/elementwise.h"

// Gives large matrix products to a library, each with the bias that is added to it.

namespace plait::gpu {
namespace {

/// With fewer steps or columns, a product is bound by memory, and gains more from its epilogue.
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
  const auto direct = CallBuilder::strided(tensor, indices, variables);
  if (direct && lies_in_lines(*direct)) return Matrices{tensor, *direct};
  if (as_view(tensor) == nullptr || !is_nonnegative(element_count(shape_of(input_of(tensor))) -
                                                    element_count(shape_of(tensor)))) {
    return std::nullopt;
  }
  const Tensor copy = stored_copy(tensor);
  const auto copied = CallBuilder::strided(copy, indices, variables);
  return copied ? std::optional(Matrices{copy, *copied}) : std::nullopt;
}

std::optional<Tensor> call_product(const Node& product, const Tensors& factors,
                                   const std::optional<Tensor>& bias) {
  kernel::Builder unused;
  kernel::IndexSpace space(unused);
  const kernel::ProductAxes axes(space, product);
  const Shape batch_shape = extents_of(axes.batch);
  const Expr batch = space.variable(element_count(batch_shape));
  const Indices of_batch = unflatten_index(batch, batch_shape);
  Indices leading = axes.leading;
  for (int axis = 0; axis < count(of_batch); ++axis)
    leading[axis] = leading[axis] - axes.batch[axis] + of_batch[axis];

  const Indices result_at = joined(leading, {axes.column});
  const Indices result_variables{batch, axes.row, axes.column};
  const auto left =
      as_matrices(factors[0], joined(leading, {axes.step}), {batch, axes.row, axes.step});
  const auto right = as_matrices(factors[1], joined(of_batch, {axes.step, axes.column}),
                                 {batch, axes.step, axes.column});
  auto result = CallBuilder::strided(product.result(), result_at, result_variables);
  if (!left || !right || !result) return std::nullopt;
  CallBuilder builder;
  LibraryCall call{
      LibraryCall::Kind::Product, {}, {left->operand, right->operand}, bias.has_value()};
  call.operands[0].buffer = builder.add_input(left->tensor);
  call.operands[1].buffer = builder.add_input(right->tensor);
  if (bias)
    call.operands.push_back({builder.add_input(*bias), bias->dtype(), 0, {axes.columns}, {1}});
  result->buffer = count(call.operands);
  call.operands.push_back(*result);
  return builder.finish(call, [&](const Tensors& inputs) -> Tensors {
    const Tensor sums = contract(inputs[0], inputs[1]);
    return {bias ? ops::elementwise(MapOp::Add, {sums, inputs[2]}) : sums};
  });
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
