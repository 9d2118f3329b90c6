#include "base/text.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "ops/core/checks.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/views.h"
#include "ops/nn/normalization.h"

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
  Shape shape = shape_of(log_probabilities);
  const Expr classes = shape[1];
  shape.erase(shape.begin() + 1);
  check_shape(call.input(1), shape, "loss", "target");
  const Tensor given = as_int64(call.input(1), "loss");
  const std::optional<int64_t> ignored = call.find<int64_t>("ignore_index");
  const Tensor is_counted = ignored ? given != *ignored : full(shape, true);
  const Tensor target = integers_below(where(is_counted, given, 0), classes);

  Tensor losses = -squeeze(take_along_axis(log_probabilities, expand_dims(target, 1), 1), 1);
  Tensor weights = ones(shape, losses.dtype());
  if (call.has_input(2)) {
    check_floats(call.input(2), "loss");
    check_shape(call.input(2), {classes}, "loss", "weight");
    weights = take(cast(call.input(2), losses.dtype()), target, 0);
  }
  losses = where(is_counted, losses * weights, 0);
  const std::string mode = call.choice("reduction", {"mean", "sum", "none"});
  if (mode != "none") losses = sum(losses);
  if (mode == "mean") losses = losses / sum(where(is_counted, weights, 0));
  return cast(losses, call.input(0).dtype());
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
