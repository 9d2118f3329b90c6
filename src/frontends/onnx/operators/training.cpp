#include "frontends/onnx/operators.h"
#include "plait/layers.h"

// The losses and the optimisers.

namespace plait::onnx {

using namespace ops;

namespace {

/// The first input, in float32 at least.
Tensor class_scores(const Call& call) {
  const Tensor& x = float_input(call);
  if (rank_of(x) < 2) fail<ArgumentError>("expected [batch, classes, ...], got {}", type_of(x));
  return computed_floats(x);
}

Tensor likelihood_loss(Call& call, const Tensor& log_probabilities) {
  return cast(nll_loss(log_probabilities, call.input(1), call.optional_input(2),
                       call.find<int64_t>("ignore_index"),
                       call.enumerator<LossReduction>("reduction", {"mean", "sum", "none"})),
              call.input(0).dtype());
}

Results translate_softmax_cross_entropy(Call& call) {
  const Tensor log_probabilities = log_softmax(class_scores(call), 1);
  return Tensors{likelihood_loss(call, log_probabilities),
                 cast(log_probabilities, call.input(0).dtype())};
}

// An optimiser takes the learning rate, the number of the step, all the parameters, all their
// gradients, and then all of each kind of state. It gives the same without the gradients.

/// Gives the new parameter and then its new state. The gradient includes the norm's penalty.
using OptimizerRule =
    std::function<Tensors(const Tensor& parameter, const Tensor& gradient, const Tensors& state)>;

Tensors update_parameters(Call& call, int state_count, const OptimizerRule& rule) {
  const Tensors inputs = call.inputs();
  const int kinds = state_count + 2;
  const int parameters = (count(inputs) - 2) / kinds;
  if (count(inputs) != 2 + parameters * kinds) {
    fail<FormatError>("there must be two inputs, and {} more for each parameter", kinds);
  }
  const double penalty = call.real("norm_coefficient", 0);
  Tensors outputs(static_cast<size_t>(parameters) * (state_count + 1));
  for (int n = 0; n < parameters; ++n) {
    const Tensors own =
        map_each(sequence(0, kinds), [&](int kind) { return inputs[2 + kind * parameters + n]; });
    for (const Tensor& x : own) check_floats(x, "optimizer");
    const Tensors updated = rule(own[0], own[0] * penalty + own[1], part(own, 2, kinds));
    for (int kind = 0; kind < count(updated); ++kind)
      outputs[kind * parameters + n] = updated[kind];
  }
  return outputs;
}

Results translate_adagrad(Call& call) {
  const Tensor rate =
      single_real_input(call, 0) / (single_real_input(call, 1) * call.real("decay_factor", 0) + 1);
  const double epsilon = call.real("epsilon", 1e-6F);
  return update_parameters(
      call, 1, [&](const Tensor& x, const Tensor& gradient, const Tensors& state) {
        const Tensor squares = state[0] + gradient * gradient;
        return Tensors{x - cast(rate, x.dtype()) * gradient / (sqrt(squares) + epsilon), squares};
      });
}

Results translate_adam(Call& call) {
  const double alpha = call.real("alpha", 0.9F);
  const double beta = call.real("beta", 0.999F);
  const double epsilon = call.real("epsilon", 1e-6F);
  const double shrinkage = 1 - call.real("norm_coefficient_post", 0);
  const Tensor step = single_real_input(call, 1);
  const Tensor correction = sqrt(1 - pow(beta, step)) / (1 - pow(alpha, step));
  const Tensor rate = single_real_input(call, 0) * where(step > 0, correction, 1);
  return update_parameters(
      call, 2, [&](const Tensor& x, const Tensor& gradient, const Tensors& state) {
        const Tensor average = state[0] * alpha + gradient * (1 - alpha);
        const Tensor squares = state[1] * beta + gradient * gradient * (1 - beta);
        const Tensor moved = x - cast(rate, x.dtype()) * average / (sqrt(squares) + epsilon);
        return Tensors{moved * shrinkage, average, squares};
      });
}

Results translate_momentum(Call& call) {
  const auto alpha = call.required<double>("alpha");
  const Tensor rate = single_real_input(call, 0);
  const Tensor beta =
      where(single_real_input(call, 1) > 0, call.required<double>("beta"), scalar_like(rate, 1));
  const bool looks_ahead = call.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return update_parameters(
      call, 1, [&](const Tensor& x, const Tensor& gradient, const Tensors& state) {
        const Tensor velocity = state[0] * alpha + cast(beta, x.dtype()) * gradient;
        const Tensor direction = looks_ahead ? gradient + velocity * alpha : velocity;
        return Tensors{x - cast(rate, x.dtype()) * direction, velocity};
      });
}

}  // namespace

OperatorTable training_operators() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](Call& call) { return likelihood_loss(call, class_scores(call)); }},
      {"SoftmaxCrossEntropyLoss", translate_softmax_cross_entropy},
      {"ai.onnx.preview.training::Adagrad", translate_adagrad},
      {"ai.onnx.preview.training::Adam", translate_adam},
      {"ai.onnx.preview.training::Momentum", translate_momentum},
  };
}

}  // namespace plait::onnx
