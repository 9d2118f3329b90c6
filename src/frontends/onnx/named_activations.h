#pragma once

#include <optional>
#include <string_view>

#include "plait/tensor.h"

namespace plait::onnx {

/// An activation function that an attribute names, as in LSTM and FusedGemm. It comes with the
/// default parameters, and has none where it takes none.
struct NamedActivation {
  /// Case does not matter.
  static NamedActivation called(std::string_view name);

  Tensor operator()(const Tensor& x) const {
    return function(x, alpha.value_or(0), beta.value_or(0));
  }

  Tensor (*function)(const Tensor& x, double alpha, double beta) = nullptr;
  std::optional<double> alpha = {};
  /// Selu calls it gamma.
  std::optional<double> beta = {};
};

}  // namespace plait::onnx
