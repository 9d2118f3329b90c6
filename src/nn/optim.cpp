#include "plait/optim.h"

#include <numbers>
#include <set>

#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait::optim {

using namespace ops;

namespace {

const std::string step_name = "step";
const std::string rate_name = "learning_rate";

void check_amount(double value, std::string_view what) {
  if (!(value >= 0)) fail<ArgumentError>("{} must not be negative, got {}", what, value);
}

void check_steps(int64_t steps, std::string_view name) {
  if (steps < 1) fail<ArgumentError>("{}: expected at least one step, got {}", name, steps);
}

Tensor rate_value(double rate) {
  check_amount(rate, "the learning rate");
  return constant(Scalar::from_real(rate, DType::Float64));
}

Tensor as_double(const Tensor& x) { return cast(x, DType::Float64); }

/// Goes from `rate` to `final_rate` as `remaining` of the progress goes from 1 to 0.
Schedule decay(double rate, int64_t steps, double final_rate, Tensor (*remaining)(const Tensor&)) {
  return [=, first = rate_value(rate), last = rate_value(final_rate)](const Tensor& step) {
    return last + (first - last) * remaining(minimum(as_double(step) / steps, 1));
  };
}

std::string slot_name(const std::string& slot, const std::string& parameter) {
  return slot + "." + parameter;
}

}  // namespace

Schedule constant_schedule(double rate) {
  return [value = rate_value(rate)](const Tensor&) { return value; };
}

Schedule linear_schedule(double rate, int64_t steps, double final_rate) {
  check_steps(steps, "linear_schedule");
  return decay(rate, steps, final_rate, [](const Tensor& progress) { return 1 - progress; });
}

Schedule cosine_schedule(double rate, int64_t steps, double final_rate) {
  check_steps(steps, "cosine_schedule");
  return decay(rate, steps, final_rate,
               [](const Tensor& progress) { return (1 + cos(progress * std::numbers::pi)) * 0.5; });
}

Schedule step_schedule(double rate, int64_t step_size, double gamma) {
  check_steps(step_size, "step_schedule");
  check_amount(gamma, "step_schedule: gamma");
  return [=, first = rate_value(rate)](const Tensor& step) {
    return first * pow(gamma, as_double(floor_divide(step, step_size)));
  };
}

Schedule warmup_schedule(int64_t steps, const LearningRate& then) {
  check_amount(static_cast<double>(steps), "warmup_schedule: the number of steps");
  const auto* rate = std::get_if<double>(&then);
  Schedule later = rate != nullptr ? constant_schedule(*rate) : std::get<Schedule>(then);
  return [steps, later = std::move(later)](const Tensor& step) {
    return later(maximum(step - steps, 0)) * minimum(as_double(step + 1) / steps, 1);
  };
}

ClippedGradients clip_grad_norm(const NamedTensors& gradients, double max_norm) {
  check_amount(max_norm, "clip_grad_norm: max_norm");
  Tensor squares = constant(Scalar::from_real(0, DType::Float32));
  for (const auto& [name, gradient] : gradients) {
    check_floats(gradient, "clip_grad_norm");
    const Tensor wide = widen(gradient);
    squares += reshape(sum_over(wide * wide, listed_axes({}, rank_of(wide))), {});
  }
  ClippedGradients clipped{gradients, sqrt(squares)};
  const Tensor factor = minimum(max_norm / (clipped.norm + 1e-6), 1);
  for (auto& [name, gradient] : clipped.gradients) {
    gradient =
        widened(gradient, [&](const Tensor& wide) { return wide * cast(factor, wide.dtype()); });
  }
  return clipped;
}

NamedTensors clip_grad_value(const NamedTensors& gradients, double limit) {
  check_amount(limit, "clip_grad_value: the limit");
  NamedTensors clipped;
  for (const auto& [name, gradient] : gradients) {
    clipped.emplace(name, clip(gradient, -limit, limit));
  }
  return clipped;
}

Optimizer::Optimizer(NamedVariables parameters, const LearningRate& learning_rate,
                     std::vector<std::string> slots)
    : parameters_(std::move(parameters)), slots_(std::move(slots)) {
  if (parameters_.empty()) fail<ArgumentError>("the optimiser has no parameters");
  state_.emplace(step_name, Variable(size_value(0)));
  if (const auto* rate = std::get_if<double>(&learning_rate)) {
    state_.emplace(rate_name, Variable(rate_value(*rate)));
  } else if (schedule_ = std::get<Schedule>(learning_rate); !schedule_) {
    fail<ArgumentError>("the optimiser's schedule is empty");
  }
  std::set<const Variable::Cell*> seen;
  for (const auto& [name, parameter] : parameters_) {
    const Tensor value = parameter.value();
    check_floats(value, "the parameter " + quote(name));
    if (!seen.insert(&Variable::Cell::of(parameter)).second) {
      fail<ArgumentError>("the optimiser has the parameter {} under another name too", quote(name));
    }
    const TensorType type{arithmetic_type(value.dtype()), shape_of(value)};
    for (const std::string& slot : slots_) {
      state_.emplace(slot_name(slot, name), Variable(zeros_of(type)));
    }
  }
}

Tensor Optimizer::learning_rate() const {
  if (!schedule_) return state_.at(rate_name);
  const Tensor rate = schedule_(state_.at(step_name));
  check_shape(rate, {}, "schedule", "learning rate");
  return as_double(rate);
}

void Optimizer::set_learning_rate(double rate) const {
  if (schedule_) fail<ArgumentError>("the learning rate follows a schedule, and cannot be set");
  state_.at(rate_name).assign(rate_value(rate));
}

void Optimizer::step(const NamedTensors& gradients) const {
  Variables variables{state_.at(step_name)};
  Tensors values{variables[0] + 1};
  const Update update = prepare(learning_rate(), as_double(values[0]));
  for (const auto& [name, parameter] : parameters_) {
    const auto gradient = gradients.find(name);
    if (gradient == gradients.end()) fail<ArgumentError>("step: {} has no gradient", quote(name));
    const Tensor old = parameter.value();
    check_floats(gradient->second, "step");
    check_shape(gradient->second, shape_of(old), "step", "gradient of " + quote(name));
    variables.push_back(parameter);
    Tensors slots;
    for (const std::string& slot : slots_) {
      slots.push_back(variables.emplace_back(state_.at(slot_name(slot, name))));
    }
    const DType wide = arithmetic_type(old.dtype());
    Tensors updated = update(cast(old, wide), cast(gradient->second, wide), slots);
    updated[0] = cast(updated[0], old.dtype());
    values.insert(values.end(), updated.begin(), updated.end());
  }
  assign(variables, values);
}

SGD::SGD(NamedVariables parameters, const LearningRate& learning_rate, const SGDOptions& options)
    : Optimizer(std::move(parameters), learning_rate,
                std::vector<std::string>(options.momentum > 0 ? 1 : 0, "momentum_buffer")),
      options_(options) {
  check_amount(options.momentum, "SGD: momentum");
  check_amount(options.weight_decay, "SGD: weight_decay");
  if (options.nesterov && options.momentum == 0) {
    fail<ArgumentError>("SGD: nesterov needs momentum");
  }
}

Optimizer::Update SGD::prepare(const Tensor& rate, const Tensor& /*number*/) const {
  return [this, rate](const Tensor& parameter, Tensor gradient, const Tensors& slots) -> Tensors {
    const auto& [momentum, weight_decay, nesterov] = options_;
    const Tensor step_size = cast(rate, parameter.dtype());
    if (weight_decay > 0) gradient += parameter * weight_decay;
    if (slots.empty()) return {parameter - step_size * gradient};
    const Tensor velocity = slots[0] * momentum + gradient;
    return {parameter - step_size * (nesterov ? gradient + velocity * momentum : velocity),
            velocity};
  };
}

AdamW::AdamW(NamedVariables parameters, const LearningRate& learning_rate,
             const AdamWOptions& options)
    : AdamW("AdamW", std::move(parameters), learning_rate, options) {}

AdamW::AdamW(std::string_view name, NamedVariables parameters, const LearningRate& learning_rate,
             const AdamWOptions& options)
    : Optimizer(std::move(parameters), learning_rate, {"exp_avg", "exp_avg_sq"}),
      options_(options) {
  for (const double beta : {options.betas.first, options.betas.second}) {
    if (beta >= 0 && beta < 1) continue;
    fail<ArgumentError>("{}: each beta must be at least 0 and below 1, not {}", name, beta);
  }
  check_amount(options.eps, text("{}: eps", name));
  check_amount(options.weight_decay, text("{}: weight_decay", name));
}

Optimizer::Update AdamW::prepare(const Tensor& rate, const Tensor& number) const {
  // The corrections go into scalars, which leaves each element one division and one square root.
  const Tensor kept = 1 - rate * options_.weight_decay;
  const Tensor step_size = rate / (1 - pow(options_.betas.first, number));
  const Tensor correction = reciprocal(sqrt(1 - pow(options_.betas.second, number)));
  return [=, this](const Tensor& parameter, const Tensor& gradient, const Tensors& slots) {
    const auto [beta1, beta2] = options_.betas;
    const DType dtype = parameter.dtype();
    const Tensor average = slots[0] + (gradient - slots[0]) * (1 - beta1);
    const Tensor squares = slots[1] * beta2 + gradient * (1 - beta2) * gradient;
    const Tensor direction = average / (sqrt(squares) * cast(correction, dtype) + options_.eps);
    return Tensors{parameter * cast(kept, dtype) - direction * cast(step_size, dtype), average,
                   squares};
  };
}

Adam::Adam(NamedVariables parameters, const LearningRate& learning_rate, const AdamOptions& options)
    : AdamW("Adam", std::move(parameters), learning_rate, {options.betas, options.eps, 0}),
      weight_decay_(options.weight_decay) {
  check_amount(options.weight_decay, "Adam: weight_decay");
}

Optimizer::Update Adam::prepare(const Tensor& rate, const Tensor& number) const {
  return [this, update = AdamW::prepare(rate, number)](const Tensor& parameter, Tensor gradient,
                                                       const Tensors& slots) {
    if (weight_decay_ > 0) gradient += parameter * weight_decay_;
    return update(parameter, gradient, slots);
  };
}

}  // namespace plait::optim
