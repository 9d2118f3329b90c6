#include "backends/gpu/library_calls.h"
#include "ops/core/core.h"
#include "ops/nn/windows.h"

// Gives large convolutions, and the gradients of their weights, to a library, with the channels
// last. The gradient of an input is a convolution too. Those in groups stay with generated kernels.

namespace plait::gpu {
namespace {

constexpr int fewest_axes = 4;

/// A tensor that lies as [outer, spatial..., channels]. Libraries want at least two spatial axes.
LibraryOperand channels_last_operand(int buffer, DType dtype, Shape sizes) {
  if (count(sizes) < fewest_axes) sizes.insert(sizes.begin() + 1, 1);
  LibraryOperand operand{buffer, dtype, 0, sizes, row_major_strides(sizes)};
  for (Shape* list : {&operand.sizes, &operand.strides})
    std::rotate(list->begin() + 1, list->end() - 1, list->end());
  return operand;
}

/// `wanted` is the position of the operand that is being computed. `given` are the other two.
Tensor call_convolution(const Node& node, int wanted, const Tensors& given,
                        const std::optional<Tensor>& bias) {
  const Composite& whole = *node.as<Composite>();
  const DType dtype = given[0].dtype();
  LibraryCall call{wanted == 1 ? LibraryCall::Kind::WeightGradient : LibraryCall::Kind::Convolution,
                   bias.has_value()};
  call.window = attributes_of<ops::Geometry>(node).window;
  if (call.window.size() == 1) call.window.insert(call.window.begin(), ops::Slide());
  // The copy goes away again where the channels are last already.
  Tensors stored = map_each(given, [](const Tensor& x) { return stored_copy(moveaxis(x, 1, -1)); });
  for (const int n : {0, 1})
    call.operands.push_back(channels_last_operand(n, dtype, shape_of(stored[n])));
  const Shape shape = shape_of(moveaxis(node.result(), 1, -1));
  call.operands.insert(call.operands.begin() + wanted,
                       channels_last_operand(count(given) + (bias ? 1 : 0), dtype, shape));
  if (bias) {
    const Shape line = joined(Shape(shape.size() - 1, 1), {shape.back()});
    call.operands.push_back(channels_last_operand(count(stored), bias->dtype(), line));
    stored.push_back(*bias);
  }
  const Tensor result = make_library_call(call, stored, [&](const Tensors& inputs) -> Tensors {
    Tensors operands = map_each(part(inputs, 0, count(given)), [](const Tensor& input) {
      return moveaxis(ops::cast(input, DType::Float32), -1, 1);
    });
    operands.insert(operands.begin() + wanted, ops::zeros_of(node.types[0]));
    Tensor sums = plait::call(whole.body, operands)[0];
    if (bias) sums = sums + ops::cast(inputs.back(), DType::Float32);
    return {ops::cast(moveaxis(sums, 1, -1), dtype)};
  });
  return moveaxis(ops::cast(result, node.types[0].dtype), -1, 1);
}

bool is_large_convolution(const Node& node) {
  const auto& geometry = attributes_of<ops::Geometry>(node);
  const Shape& weight = shape_of(node.inputs[1]);
  const auto crops = [](const ops::Slide& slide) { return slide.before < 0; };
  const bool is_depthwise = weight[1] == 1 && weight[0].bounds().low <= 2;
  return geometry.groups == 1 && !is_depthwise && count(geometry.window) <= 3 &&
         std::ranges::none_of(geometry.window, crops) &&
         is_worth_a_call(element_count(shape_of(node.inputs[2])) *
                         element_count(part(weight, 1, count(weight))));
}

/// Tensor cores give a half type, so a bias must be added before they round, and `last` may be that
/// addition. The call that was made without it is then left with no reader.
std::optional<Tensors> claim_convolution(const Uses& uses, const LibraryOffer& offer,
                                         const Node& last, const Renaming& renamed) {
  const Tensor result = last.result();
  std::optional<Tensor> bias;
  if (is_map(result, MapOp::Add)) {
    bias = before_widening(renamed(last.inputs[1]));
    if (as_composite(last.inputs[0], ops::convolution_name) == nullptr ||
        uses.total(last.inputs[0]) != 1 || !is_vector_along(*bias, 1)) {
      return std::nullopt;
    }
  }
  const Node& node = bias ? Node::of(last.inputs[0]) : last;
  const bool is_forward = as_composite(node.result(), ops::convolution_name) != nullptr;
  const bool is_gradient = as_composite(result, ops::convolution_weight_name) != nullptr;
  if (!(is_forward || is_gradient) || result.dtype() != DType::Float32 ||
      !is_large_convolution(node)) {
    return std::nullopt;
  }
  const int wanted = is_forward ? 2 : 1;
  const Tensors wide = renamed(Tensors{node.inputs[0], node.inputs[3 - wanted]});
  const Tensors narrow = map_each(wide, before_widening);
  const DType dtype = narrow[0].dtype();
  const bool is_narrow =
      is_half(dtype) && narrow[1].dtype() == dtype && is_soon_rounded(result, dtype, uses);
  if ((bias && !is_narrow) ||
      !offer(LibraryCall::Kind::Convolution, is_narrow ? dtype : DType::Float32)) {
    return std::nullopt;
  }
  return Tensors{call_convolution(node, wanted, is_narrow ? narrow : wide, bias)};
}

}  // namespace

Function claim_convolutions(const Function& function, const LibraryOffer& offer) {
  return rewrite(function, std::bind_front(claim_convolution, Uses(function), offer));
}

}  // namespace plait::gpu
