#include "backends/gpu/library_calls.h"
#include "ops/convolution.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "passes/passes.h"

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
Tensor call_convolution(const Node& node, int wanted, const Tensors& given) {
  const Composite& whole = *node.as<Composite>();
  const DType dtype = given[0].dtype();
  ops::Window window = ops::Geometry::of(whole).window;
  if (window.size() == 1) window.insert(window.begin(), ops::Slide());
  LibraryCall call{wanted == 1 ? LibraryCall::Kind::WeightGradient : LibraryCall::Kind::Convolution,
                   ops::to_attributes(window),
                   {}};
  CallBuilder builder;
  for (const Tensor& operand : given) {
    // The copy goes away again where the channels are last already.
    const Tensor stored = stored_copy(moveaxis(operand, 1, -1));
    call.operands.push_back(
        channels_last_operand(builder.add_input(stored), dtype, shape_of(stored)));
  }
  call.operands.insert(
      call.operands.begin() + wanted,
      channels_last_operand(count(given), dtype, shape_of(moveaxis(node.result(), 1, -1))));
  const Tensor result = builder.finish(call, [&](const Tensors& inputs) -> Tensors {
    Tensors operands = map_each(inputs, [](const Tensor& input) {
      return ops::channels_first(ops::cast(input, DType::Float32));
    });
    operands.insert(operands.begin() + wanted, ops::zeros_of(node.types[0]));
    return {ops::cast(moveaxis(plait::call(whole.body, operands)[0], 1, -1), dtype)};
  });
  return ops::channels_first(ops::cast(result, node.types[0].dtype));
}

bool is_large_convolution(const Node& node) {
  const ops::Geometry geometry = ops::Geometry::of(*node.as<Composite>());
  const Shape& weight = shape_of(node.inputs[1]);
  const auto crops = [](const ops::Slide& slide) { return slide.before < 0; };
  const bool is_depthwise = weight[1] == 1 && weight[0].bounds().low <= 2;
  return geometry.groups == 1 && !is_depthwise && count(geometry.window) <= 3 &&
         std::ranges::none_of(geometry.window, crops) &&
         is_worth_a_call(element_count(shape_of(node.inputs[2])) *
                         element_count(part(weight, 1, count(weight))));
}

}  // namespace

Function claim_convolutions(const Function& function, const LibraryOffer& offer) {
  const Uses uses(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const bool is_forward = as_composite(node.result(), ops::convolution_name) != nullptr;
        if (!is_forward && as_composite(node.result(), ops::convolution_weight_name) == nullptr)
          return std::nullopt;
        if (node.types[0].dtype != DType::Float32 || !is_large_convolution(node))
          return std::nullopt;
        const int wanted = is_forward ? 2 : 1;
        Tensors given = renamed(Tensors{node.inputs[0], node.inputs[3 - wanted]});
        const Tensors narrow = map_each(given, before_widening);
        if (narrow[0].dtype() == narrow[1].dtype() &&
            is_soon_rounded(node.result(), narrow[0].dtype(), uses))
          given = narrow;
        if (!offer(LibraryCall::Kind::Convolution, given[0].dtype())) return std::nullopt;
        return Tensors{call_convolution(node, wanted, given)};
      });
}

}  // namespace plait::gpu
