#include <limits>

#include "frontends/onnx/operators.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// Before opset 7 only the right operand broadcast, and `axis` said where its axes belong.
Tensor right_operand(Call& call) {
  const Tensor& right = call.input(1);
  if (call.opset() >= 7) return right;
  const Shape& shape = shape_of(call.input(0));
  const std::optional<int64_t> axis = call.find<int64_t>("axis");
  if (!call.flag("broadcast") || !axis || element_count(shape_of(right)) == 1) {
    return broadcast_to(right, shape);
  }
  const int end = normalize_axis(*axis, count(shape), "broadcast") + rank_of(right);
  if (end > count(shape)) {
    fail<ArgumentError>("{} does not fit into {} from axis {}", type_of(right),
                        type_of(call.input(0)), *axis);
  }
  return broadcast_to(reshape(right, joined(shape_of(right), Shape(count(shape) - end, 1))), shape);
}

Translation direct(MapOp op) {
  return [op](Call& call) {
    if (arity(op) == 2) return elementwise(op, {call.input(0), right_operand(call)});
    return elementwise(
        op, map_each(sequence(0, arity(op)), [&](int position) { return call.input(position); }));
  };
}

Translation mirrored_comparison(MapOp op) {
  return [op](Call& call) { return elementwise(op, {right_operand(call), call.input(0)}); };
}

Translation logical(MapOp op) {
  return [op](Call& call) {
    if (call.input(0).dtype() != DType::Bool) throw ArgumentError("the inputs must be bool");
    return direct(op)(call);
  };
}

Tensor fold_inputs(MapOp op, const Tensors& inputs) {
  return std::accumulate(
      inputs.begin() + 1, inputs.end(), inputs[0],
      [&](const Tensor& total, const Tensor& next) { return elementwise(op, {total, next}); });
}

Translation variadic(MapOp op) {
  return [op](Call& call) { return fold_inputs(op, call.inputs()); };
}

Results translate_mean(Call& call) {
  call.check_one_element_type();
  const DType dtype = float_input(call).dtype();
  const Tensors terms =
      map_each(call.inputs(), [&](const Tensor& x) { return cast(x, arithmetic_type(dtype)); });
  return cast(fold_inputs(MapOp::Add, terms) / count(terms), dtype);
}

/// A limit that is left out is the last finite number, so that it still clips an infinity.
Tensor clip_side(Call& call, const Tensor& x, bool is_lower) {
  const MapOp op = is_lower ? MapOp::Maximum : MapOp::Minimum;
  if (const auto limit = call.find<double>(is_lower ? "min" : "max")) {
    return elementwise(op, {x, scalar_like(x, *limit)});
  }
  if (const auto limit = call.optional_input(is_lower ? 1 : 2)) return elementwise(op, {x, *limit});
  if (!is_float(x.dtype()) || call.opset() < 6) return x;
  const double largest = Scalar::highest(call.opset() < 11 ? DType::Float32 : x.dtype()).real();
  return elementwise(op, {x, scalar_like(x, is_lower ? -largest : largest)});
}

Results translate_clip(Call& call) {
  return clip_side(call, clip_side(call, call.input(0), true), false);
}

/// The 8-bit float types have no arithmetic of their own, and float32 holds all their values.
Tensor float_to_classify(const Call& call) {
  const Tensor& x = call.input(0);
  const bool is_float8 = dtype_name(x.dtype()).starts_with("float8");
  return is_float8 ? cast(x, DType::Float32) : float_input(call);
}

Results is_infinite(Call& call) {
  const Tensor x = float_to_classify(call);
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

/// Opset 9 allowed integers.
Results translate_erf(Call& call) {
  const Tensor& x = call.input(0);
  return is_float(x.dtype()) ? erf(x) : through_floats(x, erf);
}

Results shift(Call& call) {
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return elementwise(is_left ? MapOp::ShiftLeft : MapOp::ShiftRight,
                     {call.input(0), call.input(1)});
}

}  // namespace

OperatorTable elementwise_operators() {
  return {
      {"Abs", direct(MapOp::Abs)},
      {"Acos", direct(MapOp::Acos)},
      {"Acosh", direct(MapOp::Acosh)},
      {"Add", direct(MapOp::Add)},
      {"And", logical(MapOp::And)},
      {"Asin", direct(MapOp::Asin)},
      {"Asinh", direct(MapOp::Asinh)},
      {"Atan", direct(MapOp::Atan)},
      {"Atanh", direct(MapOp::Atanh)},
      {"BitShift", shift},
      {"BitwiseAnd", direct(MapOp::And)},
      {"BitwiseNot", direct(MapOp::Not)},
      {"BitwiseOr", direct(MapOp::Or)},
      {"BitwiseXor", direct(MapOp::Xor)},
      {"Ceil", direct(MapOp::Ceil)},
      {"Clip", translate_clip},
      {"Cos", direct(MapOp::Cos)},
      {"Cosh", direct(MapOp::Cosh)},
      {"Div", direct(MapOp::Divide)},
      {"Equal", direct(MapOp::Equal)},
      {"Erf", translate_erf},
      {"Exp", direct(MapOp::Exp)},
      {"Expm1", direct(MapOp::Expm1)},
      {"Floor", direct(MapOp::Floor)},
      {"Greater", mirrored_comparison(MapOp::Less)},
      {"GreaterOrEqual", mirrored_comparison(MapOp::LessEqual)},
      {"IsInf", is_infinite},
      {"IsNaN", [](Call& call) { return isnan(float_to_classify(call)); }},
      {"Less", direct(MapOp::Less)},
      {"LessOrEqual", direct(MapOp::LessEqual)},
      {"Log", direct(MapOp::Log)},
      {"Log1p", direct(MapOp::Log1p)},
      {"Max", variadic(MapOp::Maximum)},
      {"Mean", translate_mean},
      {"Min", variadic(MapOp::Minimum)},
      {"Mod", modulus},
      {"Mul", direct(MapOp::Multiply)},
      {"Neg", direct(MapOp::Negate)},
      {"Not", logical(MapOp::Not)},
      {"Or", logical(MapOp::Or)},
      {"Pow", [](Call& call) { return power(call.input(0), right_operand(call)); }},
      {"Reciprocal", [](Call& call) { return reciprocal(float_input(call)); }},
      {"Round", direct(MapOp::Round)},
      {"Sign", direct(MapOp::Sign)},
      {"Sin", direct(MapOp::Sin)},
      {"Sinh", direct(MapOp::Sinh)},
      {"Sqrt", direct(MapOp::Sqrt)},
      {"Sub", direct(MapOp::Subtract)},
      {"Sum", variadic(MapOp::Add)},
      {"Tan", direct(MapOp::Tan)},
      {"Tanh", direct(MapOp::Tanh)},
      {"Where", direct(MapOp::Select)},
      {"Xor", logical(MapOp::Xor)},
  };
}

}  // namespace plait::onnx
