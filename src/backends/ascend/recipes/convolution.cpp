#include "backends/ascend/recipes/recipes.h"
#include "ops/nn/windows.h"

// The three convolutions. CANN pads both ends alike, so any other padding is stored. Its bias and
// its unwanted gradients are not documented as optional, so they are given too.

namespace plait::ascend {
namespace {

/// The operands and the settings of a convolution composite, as CANN takes them.
struct ConvolutionCall {
  static std::optional<ConvolutionCall> of(Writer& writer, const Node& node) {
    const auto& geometry = attributes_of<ops::Geometry>(node);
    const auto crops = [](const ops::Slide& slide) { return slide.before < 0 || slide.after < 0; };
    if (geometry.window.size() > 3 || !is_float(node.types[0].dtype) ||
        std::ranges::any_of(geometry.window, crops)) {
      return std::nullopt;
    }
    const Views all = read_all(writer, node.inputs);
    ConvolutionCall call{all[0], all[1], all[2], geometry.groups};
    writer.tie(all[0].sizes[1], all[1].sizes[1] * geometry.groups);
    writer.tie(all[2].sizes[1], floor_divide(all[1].sizes[0], geometry.groups) * geometry.groups);
    call.stored_shape = part(all[0].sizes, 0, 2);
    for (const ops::Slide& slide : geometry.window) call.add_axis(slide);
    return call;
  }

  void add_axis(const ops::Slide& slide) {
    const Expr& size = input.sizes[stored_shape.size()];
    const Expr& windows = output.sizes[stored_shape.size()];
    const bool is_even =
        floor_divide(size + 2 * slide.before - slide.span(), slide.stride) + 1 == windows;
    strides.emplace_back(slide.stride);
    dilations.emplace_back(slide.dilation);
    paddings.emplace_back(is_even ? slide.before : 0);
    stored_before.emplace_back(is_even ? 0 : slide.before);
    stored_shape.push_back(is_even ? size : size + slide.before + slide.after);
  }

  View stored_input(Writer& writer) const {
    if (stored_shape == input.sizes) return input;
    return padded(writer, input, stored_before, stored_shape,
                  writer.constant(Scalar::from_integer(0, input.dtype)));
  }

  View named(const View& view) const {
    constexpr std::array formats{Format::NCL, Format::NCHW, Format::NCDHW};
    return view.in_format(formats[strides.size() - 1]);
  }

  /// The gradients of the input as it is stored and of the weight. Only one of them is computed.
  Views gradients(Writer& writer, decltype(aclnn::convolution_backward) operation, const View& x,
                  bool of_input) const {
    const Views found{writer.temporary(x.dtype, stored_shape),
                      writer.temporary(x.dtype, weight.sizes)};
    const Shape biases{weight.sizes[0]};
    writer.call(operation, named(output), named(x), named(weight), biases, strides, paddings,
                dilations, /*is_transposed=*/false, Shape(strides.size()),
                static_cast<int32_t>(groups), aclnn::OutputMask{of_input, !of_input, false},
                writer.cube_math(), named(found[0]), named(found[1]),
                writer.temporary(x.dtype, biases));
    return found;
  }

  View input;
  View weight;
  View output;
  int64_t groups;
  Shape strides = {};
  Shape paddings = {};
  Shape dilations = {};
  Shape stored_before = {0, 0};
  Shape stored_shape = {};
};

Results convolve(Writer& writer, const Node& node, decltype(aclnn::convolution) operation,
                 const std::optional<View>& bias) {
  const std::optional<ConvolutionCall> call = ConvolutionCall::of(writer, node);
  if (!call) return std::nullopt;
  const View result = target(writer, node);
  const View zeros = like(writer, result.permuted({1}), 0);
  writer.call(operation, call->named(call->stored_input(writer)), call->named(call->weight),
              bias.value_or(zeros), call->strides, call->paddings, call->dilations,
              /*is_transposed=*/false, Shape(call->strides.size()), call->groups,
              call->named(result), writer.cube_math());
  return Views{result};
}

}  // namespace

Results recipes::convolved(Writer& writer, const Node& node,
                           decltype(aclnn::convolution) operation) {
  return convolve(writer, node, operation, std::nullopt);
}

Results recipes::convolved_with_bias(Writer& writer, const Node& node,
                                     decltype(aclnn::convolution) operation) {
  if (as_composite(node.inputs[0], ops::convolution_name) == nullptr) return std::nullopt;
  const Node& convolution = Node::of(node.inputs[0]);
  const View bias = read(writer, node.inputs[1]);
  for (int axis = 0; axis < bias.rank(); ++axis) {
    if (axis != 1 && bias.varies_along(axis)) return std::nullopt;
  }
  for (const Tensor& operand : convolution.inputs) writer.require_elements(shape_of(operand));
  return convolve(writer, convolution, operation, bias.permuted({1}));
}

Results recipes::input_gradient(Writer& writer, const Node& node,
                                decltype(aclnn::convolution_backward) operation) {
  const std::optional<ConvolutionCall> call = ConvolutionCall::of(writer, node);
  if (!call) return std::nullopt;
  const View zeros =
      writer.constant(Scalar::from_integer(0, call->input.dtype)).repeated(call->stored_shape);
  View gradient = call->gradients(writer, operation, zeros, /*of_input=*/true)[0];
  for (int axis = 2; axis < gradient.rank(); ++axis) {
    gradient = gradient.narrowed(axis, call->stored_before[axis], call->input.sizes[axis]);
  }
  return Views{gradient};
}

Results recipes::weight_gradient(Writer& writer, const Node& node,
                                 decltype(aclnn::convolution_backward) operation) {
  const std::optional<ConvolutionCall> call = ConvolutionCall::of(writer, node);
  if (!call) return std::nullopt;
  return Views{
      call->gradients(writer, operation, call->stored_input(writer), /*of_input=*/false)[1]};
}

}  // namespace plait::ascend
