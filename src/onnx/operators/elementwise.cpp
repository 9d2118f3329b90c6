#include "ops/elementwise.h"

#include <limits>

#include "onnx/element_types.h"
#include "onnx/operators.h"
#include "ops/creation.h"
#include "plait/activations.h"

namespace plait::onnx {
namespace {

using namespace ops;

Translation direct(MapOp op) {
  return [op](Call& call) {
    return elementwise(
        op, map_each(sequence(0, arity(op)), [&](int position) { return call.input(position); }));
  };
}

Translation logical(MapOp op) {
  return [op](Call& call) {
    if (call.input(0).dtype() != DType::Bool) throw ArgumentError("the inputs must be bool");
    return direct(op)(call);
  };
}

const Tensor& float_input(const Call& call) {
  if (!is_float(call.input(0).dtype())) throw ArgumentError("the input must be a float tensor");
  return call.input(0);
}

Translation on_floats(Tensor (*function)(const Tensor&)) {
  return [function](Call& call) { return function(float_input(call)); };
}

Tensor fold_inputs(MapOp op, const Call& call) {
  const Tensors inputs = call.inputs();
  return std::accumulate(
      inputs.begin() + 1, inputs.end(), inputs[0],
      [&](const Tensor& total, const Tensor& next) { return elementwise(op, {total, next}); });
}

Translation variadic(MapOp op) {
  return [op](Call& call) { return fold_inputs(op, call); };
}

Tensor convert(Call& call, DType dtype) {
  // These concern only the 8-bit float types.
  call.ignore("saturate");
  call.ignore("round_mode");
  return cast(call.input(0), dtype);
}

Results clip(Call& call) {
  Tensor x = call.input(0);
  for (const int position : {1, 2}) {
    const MapOp op = position == 1 ? MapOp::Maximum : MapOp::Minimum;
    if (const auto limit = call.find<double>(position == 1 ? "min" : "max")) {
      x = elementwise(op, {x, scalar_like(x, *limit)});
    }
    if (call.has_input(position)) x = elementwise(op, {x, call.input(position)});
  }
  return x;
}

Results is_infinite(Call& call) {
  const Tensor& x = float_input(call);
  // Nothing equals NaN, which switches a side off.
  const auto side = [&](std::string_view name, double sign) {
    const double limit = call.flag(name, true) ? sign * std::numeric_limits<double>::infinity()
                                               : std::numeric_limits<double>::quiet_NaN();
    return equal(x, scalar_like(x, limit));
  };
  return elementwise(MapOp::Or, {side("detect_positive", 1), side("detect_negative", -1)});
}

Results modulus(Call& call) {
  return direct(call.flag("fmod") ? MapOp::Remainder : MapOp::Modulo)(call);
}

Results swish(Call& call) {
  const Tensor& x = float_input(call);
  return x * sigmoid(x * call.real("alpha", 1));
}

Results shift(Call& call) {
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return elementwise(is_left ? MapOp::ShiftLeft : MapOp::ShiftRight,
                     {call.input(0), call.input(1)});
}

/// For inference, it is the identity.
Results dropout(Call& call) {
  call.ignore("ratio");
  call.ignore("seed");
  if (call.has_input(2) && call.scalar(2).real() != 0) {
    throw UnsupportedError("training mode is not supported");
  }
  const Tensor kept =
      constant(Scalar::from_integer(1, call.opset() < 10 ? call.input(0).dtype() : DType::Bool));
  return Tensors{call.input(0), full(shape_of(call.input(0)), kept)};
}

}  // namespace

OperatorTable elementwise_operators() {
  return {
      {"Abs", direct(MapOp::Abs)},
      {"Add", direct(MapOp::Add)},
      {"And", logical(MapOp::And)},
      {"BitShift", shift},
      {"BitwiseAnd", direct(MapOp::And)},
      {"BitwiseNot", direct(MapOp::Not)},
      {"BitwiseOr", direct(MapOp::Or)},
      {"BitwiseXor", direct(MapOp::Xor)},
      {"Cast",
       [](Call& call) { return convert(call, element_type(call.required<int64_t>("to"))); }},
      {"CastLike", [](Call& call) { return convert(call, call.input(1).dtype()); }},
      {"Ceil", direct(MapOp::Ceil)},
      {"Clip", clip},
      {"Cos", direct(MapOp::Cos)},
      {"Div", direct(MapOp::Divide)},
      {"Dropout", dropout},
      {"Equal", direct(MapOp::Equal)},
      {"Erf", direct(MapOp::Erf)},
      {"Exp", direct(MapOp::Exp)},
      {"Floor", direct(MapOp::Floor)},
      {"Gelu",
       [](Call& call) {
         return gelu(float_input(call), call.choice("approximate", {"none", "tanh"}));
       }},
      {"Greater",
       [](Call& call) { return elementwise(MapOp::Less, {call.input(1), call.input(0)}); }},
      {"GreaterOrEqual",
       [](Call& call) { return elementwise(MapOp::LessEqual, {call.input(1), call.input(0)}); }},
      {"Identity", [](Call& call) { return call.input(0); }},
      {"IsInf", is_infinite},
      {"IsNaN", on_floats(isnan)},
      {"LeakyRelu",
       [](Call& call) { return leaky_relu(float_input(call), call.real("alpha", 0.01F)); }},
      {"Less", direct(MapOp::Less)},
      {"LessOrEqual", direct(MapOp::LessEqual)},
      {"Log", direct(MapOp::Log)},
      {"Log1p", direct(MapOp::Log1p)},
      {"Max", variadic(MapOp::Maximum)},
      {"Min", variadic(MapOp::Minimum)},
      {"Mod", modulus},
      {"Mul", direct(MapOp::Multiply)},
      {"Neg", direct(MapOp::Negate)},
      {"Not", logical(MapOp::Not)},
      {"Or", logical(MapOp::Or)},
      {"Pow", [](Call& call) { return power(call.input(0), call.input(1)); }},
      {"Reciprocal", on_floats(reciprocal)},
      {"Relu", direct(MapOp::Relu)},
      {"Round", direct(MapOp::Round)},
      {"Sigmoid", direct(MapOp::Sigmoid)},
      {"Sign", direct(MapOp::Sign)},
      {"Sin", direct(MapOp::Sin)},
      {"Softplus", on_floats(softplus)},
      {"Sqrt", direct(MapOp::Sqrt)},
      {"Sub", direct(MapOp::Subtract)},
      {"Sum", variadic(MapOp::Add)},
      {"Swish", swish},
      {"Tanh", direct(MapOp::Tanh)},
      {"Where", direct(MapOp::Select)},
      {"Xor", logical(MapOp::Xor)},
  };
}

}  // namespace plait::onnx
