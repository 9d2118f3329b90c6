#include "frontends/onnx/named_activations.h"

#include <map>
#include <string>

#include "base/text.h"
#include "plait/activations.h"
#include "plait/elementwise.h"
#include "plait/error.h"

namespace plait::onnx {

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

}  // namespace plait::onnx
