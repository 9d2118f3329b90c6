#include "plait/activations.h"

#include <map>
#include <string>

#include "frontends/onnx/operators/translations.h"
#include "plait/layers.h"

namespace plait::onnx {

using namespace ops;

namespace {

/// A function of floats that never sees a half type.
using ActivationFormula = Tensor (*)(Call& call, const Tensor& x);

Translation in_full_precision(ActivationFormula formula) {
  return [formula](Call& call) {
    return widened(float_input(call), [&](const Tensor& x) { return formula(call, x); });
  };
}

/// The activation of the first input, times the second.
Translation gated_by(ActivationFormula formula) {
  return [formula](Call& call) {
    call.check_one_element_type();
    check_shape(call.input(1), shape_of(call.input(0)), "gate", "second input");
    return widened(float_input(call), [&](const Tensor& x) {
      return formula(call, x) * cast(call.input(1), x.dtype());
    });
  };
}

Tensor gelu_formula(Call& call, const Tensor& x) {
  return gelu(x, call.choice("approximate", {"none", "tanh"}));
}

Tensor selu_formula(Call& call, const Tensor& x) {
  const bool is_rounded = call.opset() < 6;
  return elu(x, call.real("alpha", is_rounded ? 1.6732F : 1.6732632F)) *
         call.real("gamma", is_rounded ? 1.0507F : 1.050701F);
}

Tensor swish_formula(Call& call, const Tensor& x) { return x * sigmoid(x * call.real("alpha", 1)); }

Tensor thresholded_relu_formula(Call& call, const Tensor& x) {
  return where(x > call.real("alpha", 1), x, 0);
}

Results translate_prelu(Call& call) {
  call.check_one_element_type();
  const Tensor& x = call.input(0);
  Tensor slope = call.input(1);
  // Before opset 7, a vector held a slope for each channel.
  if (call.opset() < 7 && rank_of(slope) == 1 && rank_of(x) > 2 &&
      assume_equal(shape_of(slope)[0], shape_of(x)[1])) {
    slope = reshape(slope, joined(shape_of(slope), Shape(rank_of(x) - 2, 1)));
  }
  return where(x < 0, x * broadcast_to(slope, shape_of(x)), x);
}

Results translate_shrink(Call& call) {
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5);
  return through_floats(call.input(0), [&](const Tensor& x) {
    return where(x < -threshold, x + bias, where(x > threshold, x - bias, 0));
  });
}

Tensor hardmax(const Tensor& x, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "hardmax");
  if (!assume_at_least(shape_of(x)[along], 1)) return x;
  return cast(positions(shape_of(x), along) == argmax_over(x, along), x.dtype());
}

/// Before opset 13, all the axes from `axis` on were taken as one.
Translation along_axis(Tensor (*function)(const Tensor&, int64_t)) {
  return [function](Call& call) {
    const Tensor& x = float_input(call);
    if (call.opset() >= 13) return function(x, call.integer("axis", -1));
    const int axis = normalize_axis(call.integer("axis", 1), rank_of(x), "softmax");
    return reshape(function(flatten(x, axis), -1), shape_of(x));
  };
}

}  // namespace

NamedActivation NamedActivation::called(std::string_view name) {
  using X = const Tensor&;
  static const std::map<std::string, NamedActivation> functions{
      {"affine", {[](X x, double a, double b) { return x * a + b; }, 1, 0}},
      {"elu", {[](X x, double a, double) { return elu(x, a); }, 1}},
      {"hardsigmoid", {[](X x, double a, double b) { return hardsigmoid(x, a, b); }, 0.2F, 0.5}},
      {"leakyrelu", {[](X x, double a, double) { return leaky_relu(x, a); }, 0.01F}},
      {"parametricsoftplus", {[](X x, double a, double b) { return softplus(x * b) * a; }, 1, 1}},
      {"relu", {[](X x, double, double) { return relu(x); }}},
      {"scaledtanh", {[](X x, double a, double b) { return tanh(x * b) * a; }, 1, 1}},
      {"selu", {[](X x, double a, double b) { return elu(x, a) * b; }, 1.6732632F, 1.050701F}},
      {"sigmoid", {[](X x, double, double) { return sigmoid(x); }}},
      {"softplus", {[](X x, double, double) { return softplus(x); }}},
      {"softsign", {[](X x, double, double) { return softsign(x); }}},
      {"tanh", {[](X x, double, double) { return tanh(x); }}},
      {"thresholdedrelu", {[](X x, double a, double) { return threshold(x, a, 0); }, 1}},
  };
  std::string key(name);
  for (char& letter : key) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  const auto found = functions.find(key);
  if (found == functions.end()) {
    fail<UnsupportedError>("the activation {} is not supported", quote(name));
  }
  return found->second;
}

OperatorTable activation_operators() {
  return {
      {"Celu", [](Call& call) { return celu(float_input(call), call.real("alpha", 1)); }},
      {"Elu", [](Call& call) { return elu(float_input(call), call.real("alpha", 1)); }},
      {"GeGLU", gated_by(gelu_formula)},
      {"Gelu", in_full_precision(gelu_formula)},
      {"HardSigmoid",
       [](Call& call) {
         return hardsigmoid(float_input(call), call.real("alpha", 0.2F), call.real("beta", 0.5));
       }},
      {"HardSwish", [](Call& call) { return hardswish(float_input(call)); }},
      {"Hardmax", along_axis(hardmax)},
      {"LeakyRelu",
       [](Call& call) { return leaky_relu(float_input(call), call.real("alpha", 0.01F)); }},
      {"LogSoftmax", along_axis(log_softmax)},
      {"Mish", [](Call& call) { return mish(float_input(call)); }},
      {"PRelu", translate_prelu},
      {"Relu", [](Call& call) { return relu(call.input(0)); }},
      {"Selu", in_full_precision(selu_formula)},
      {"Shrink", translate_shrink},
      {"Sigmoid", [](Call& call) { return sigmoid(float_input(call)); }},
      {"Softmax", along_axis(softmax)},
      {"Softplus", [](Call& call) { return softplus(float_input(call)); }},
      {"Softsign", [](Call& call) { return softsign(float_input(call)); }},
      {"SwiGLU", gated_by(swish_formula)},
      {"Swish", in_full_precision(swish_formula)},
      {"ThresholdedRelu", in_full_precision(thresholded_relu_formula)},
  };
}

}  // namespace plait::onnx
