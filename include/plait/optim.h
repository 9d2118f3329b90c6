#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "plait/model.h"
#include "plait/operand.h"

// Optimisers, with PyTorch's arithmetic. All their state is in Variables, so a whole training step
// compiles once with `jit`.

namespace plait::optim {

/// The learning rate, from the number of steps taken so far, an int64 of rank 0.
using Schedule = std::function<Tensor(const Tensor& step)>;
using LearningRate = std::variant<double, Schedule>;

PLAIT_API Schedule constant_schedule(double rate);
/// These two go from `rate` to `final_rate` in `steps`, and stay there.
PLAIT_API Schedule linear_schedule(double rate, int64_t steps, double final_rate = 0);
PLAIT_API Schedule cosine_schedule(double rate, int64_t steps, double final_rate = 0);
/// Multiplies the rate by `gamma` after every `step_size` steps.
PLAIT_API Schedule step_schedule(double rate, int64_t step_size, double gamma = 0.1);
/// Rises in `steps` equal parts to where `then` starts, and follows it from there.
PLAIT_API Schedule warmup_schedule(int64_t steps, const LearningRate& then);

struct ClippedGradients {
  NamedTensors gradients;
  /// The norm of all the gradients together, before clipping.
  Tensor norm;
};

/// Scales all gradients alike, so that their joint Euclidean norm is at most `max_norm`.
PLAIT_API ClippedGradients clip_grad_norm(const NamedTensors& gradients, double max_norm);
/// Clips each element to within `limit` of zero.
PLAIT_API NamedTensors clip_grad_value(const NamedTensors& gradients, double limit);

class PLAIT_API Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Updates every parameter and all state, or on failure nothing. Each parameter needs a gradient.
  /// Other gradients are passed over, so several optimisers can share out one model.
  void step(const NamedTensors& gradients) const;

  /// What a checkpoint must hold to resume.
  const NamedVariables& state() const { return state_; }

  /// The rate of the next step, as a float64.
  Tensor learning_rate() const;
  /// Only for an optimiser without a schedule. Nothing compiles again.
  void set_learning_rate(double rate) const;

 protected:
  /// From a parameter, its gradient and its slots, the new parameter and then the new slots.
  using Update = std::function<Tensors(Tensor parameter, Tensor gradient, const Tensors& slots)>;

  /// Each parameter gets a tensor of zeros, in float32 at least, for each name in `slots`.
  Optimizer(NamedVariables parameters, const LearningRate& learning_rate,
            std::vector<std::string> slots);

  /// The update of step `number`, counted from 1. Both arguments are float64.
  virtual Update prepare(const Tensor& rate, const Tensor& number) const = 0;

 private:
  NamedVariables parameters_;
  Schedule schedule_;
  std::vector<std::string> slots_;
  NamedVariables state_;
};

struct SGDOptions {
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class PLAIT_API SGD : public Optimizer {
 public:
  SGD(NamedVariables parameters, const LearningRate& learning_rate, const SGDOptions& options = {});

 private:
  Update prepare(const Tensor& rate, const Tensor& number) const override;

  SGDOptions options_;
};

struct AdamWOptions {
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0.01;
};

class PLAIT_API AdamW : public Optimizer {
 public:
  explicit AdamW(NamedVariables parameters, const LearningRate& learning_rate = 1e-3,
                 const AdamWOptions& options = {});

 protected:
  /// `name` is the optimiser that an error blames.
  AdamW(std::string_view name, NamedVariables parameters, const LearningRate& learning_rate,
        const AdamWOptions& options);

  Update prepare(const Tensor& rate, const Tensor& number) const override;

 private:
  AdamWOptions options_;
};

struct AdamOptions {
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
};

/// Unlike AdamW, it adds the weight decay to the gradient.
class PLAIT_API Adam : public AdamW {
 public:
  explicit Adam(NamedVariables parameters, const LearningRate& learning_rate = 1e-3,
                const AdamOptions& options = {});

 private:
  Update prepare(const Tensor& rate, const Tensor& number) const override;

  double weight_decay_;
};

struct LBFGSOptions {
  int64_t max_iterations = 100;
  /// How many of the latest steps estimate the curvature.
  int64_t history_size = 10;
  /// It has converged once no element of the gradient is larger than this.
  double tolerance = 1e-6;
};

struct Minimum {
  Tensor loss;
  Tensor iterations;
  /// False if it ran out of iterations, or found no lower loss within the precision of its type.
  Tensor converged;
};

/// The quasi-Newton method of limited memory, for a smooth loss without noise.
class PLAIT_API LBFGS {
 public:
  explicit LBFGS(const NamedVariables& parameters, const LBFGSOptions& options = {});

  /// Moves the parameters to a local minimum of `loss`, which reads them. The whole search is one
  /// compiled loop, so `loss` is traced and not run.
  Minimum minimize(const std::function<Tensor()>& loss) const;

 private:
  Variables parameters_;
  LBFGSOptions options_;
};

}  // namespace plait::optim
