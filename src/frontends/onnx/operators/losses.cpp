#include "base/text.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "ops/core/core.h"
#include "plait/layers.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// The first input, in float32 at least.
Tensor class_scores(const Call& call) {
  const Tensor& x = float_input(call);
  if (rank_of(x) < 2) fail<ArgumentError>("expected [batch, classes, ...], got {}", type_of(x));
  return computed_floats(x);
}

Tensor likelihood_loss(Call& call, const Tensor& log_probabilities) {
  static const std::map<std::string, LossReduction> reductions{
      {"mean", LossReduction::Mean}, {"sum", LossReduction::Sum}, {"none", LossReduction::None}};
  return cast(nll_loss(log_probabilities, call.input(1), call.optional_input(2),
                       call.find<int64_t>("ignore_index"),
                       reductions.at(call.choice("reduction", {"mean", "sum", "none"}))),
              call.input(0).dtype());
}

Results translate_softmax_cross_entropy(Call& call) {
  const Tensor log_probabilities = log_softmax(class_scores(call), 1);
  return Tensors{likelihood_loss(call, log_probabilities),
                 cast(log_probabilities, call.input(0).dtype())};
}

}  // namespace

OperatorTable loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](Call& call) { return likelihood_loss(call, class_scores(call)); }},
      {"SoftmaxCrossEntropyLoss", translate_softmax_cross_entropy},
  };
}

}  // namespace plait::onnx
