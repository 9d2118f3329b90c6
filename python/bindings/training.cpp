#include <nanobind/stl/filesystem.h>

#include "binding.h"
#include "plait/checkpoint.h"
#include "plait/optim.h"

namespace plait::python {
namespace {

using namespace optim;
using Path = std::filesystem::path;

/// A dict of Tensors, or what the object's method gives. None has no variables.
NamedVariables variables_of(nb::handle holder, const char* method) {
  NamedVariables variables;
  if (holder.is_none()) return variables;
  const nb::object named = nb::hasattr(holder, method) ? holder.attr(method)() : nb::borrow(holder);
  if (!nb::try_cast(named, variables, false)) {
    throw ArgumentError(std::string("expected a dict from names to Tensors, or an object whose ") +
                        method + "() gives one");
  }
  return variables;
}

/// A schedule is kept in the optimiser's `__dict__`, where `jit` and the garbage collector see it.
LearningRate learning_rate_of(nb::handle optimizer, nb::handle rate) {
  if (double number = 0; nb::try_cast(rate, number)) return number;
  if (PyCallable_Check(rate.ptr()) == 0) {
    throw ArgumentError("the learning rate must be a number or a function of the step");
  }
  optimizer.attr("schedule") = rate;
  return [optimizer](const Tensor& step) {
    const nb::gil_scoped_acquire acquired;
    return to_tensor(optimizer.attr("schedule")(step));
  };
}

void bind_optimizers(nb::module_& module) {
  nb::class_<Optimizer>(module, "Optimizer", nb::dynamic_attr(), nb::is_weak_referenceable(),
                        "What SGD, Adam and AdamW have in common.")
      .def("step", &Optimizer::step, "gradients"_a, Unlocked(),
           "Updates every parameter in place from the gradient of its name, or on failure none."
           "\n\nOther gradients are passed over, so several optimisers can share out one model.")
      .def(
          "state", [](const Optimizer& self) { return self.state(); },
          "What a checkpoint must hold to resume, by name.")
      .def_prop_rw("learning_rate", &Optimizer::learning_rate, &Optimizer::set_learning_rate,
                   "The rate of the next step. Unless a schedule decides it, it can be set, and "
                   "nothing compiles again.");
  nb::class_<SGD, Optimizer>(module, "SGD",
                             "Gradient descent on a module or a dict of Tensors, at a rate that is "
                             "a number or a schedule.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<SGD> self, nb::handle parameters, nb::handle rate,
             double momentum, double weight_decay, bool nesterov) {
            new (self.p) SGD(variables_of(parameters, "parameters"), learning_rate_of(self.h, rate),
                             {momentum, weight_decay, nesterov});
          },
          "parameters"_a, "learning_rate"_a, "momentum"_a = 0.0, nb::kw_only(),
          "weight_decay"_a = 0.0, "nesterov"_a = false);
  nb::class_<AdamW, Optimizer>(
      module, "AdamW",
      "Adam with decoupled weight decay on a module or a dict of Tensors, at a rate that is a "
      "number or a schedule.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<AdamW> self, nb::handle parameters, nb::handle rate,
             std::pair<double, double> betas, double eps, double weight_decay) {
            new (self.p) AdamW(variables_of(parameters, "parameters"),
                               learning_rate_of(self.h, rate), {betas, eps, weight_decay});
          },
          "parameters"_a, "learning_rate"_a = 1e-3, "betas"_a = AdamWOptions().betas,
          "eps"_a = 1e-8, "weight_decay"_a = 0.01);
  nb::class_<Adam, Optimizer>(module, "Adam",
                              "As AdamW, but any weight decay is added to the gradient.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<Adam> self, nb::handle parameters, nb::handle rate,
             std::pair<double, double> betas, double eps, double weight_decay) {
            new (self.p) Adam(variables_of(parameters, "parameters"),
                              learning_rate_of(self.h, rate), {betas, eps, weight_decay});
          },
          "parameters"_a, "learning_rate"_a = 1e-3, "betas"_a = AdamOptions().betas, "eps"_a = 1e-8,
          "weight_decay"_a = 0.0);
}

void bind_lbfgs(nb::module_& module) {
  nb::class_<LBFGS>(module, "LBFGS", nb::is_weak_referenceable(),
                    "The quasi-Newton method of limited memory on a module or a dict of Tensors, "
                    "for a smooth loss without noise.")
      .def(
          "__init__",
          [](LBFGS* self, nb::handle parameters, int64_t iterations, int64_t history,
             double tolerance) {
            new (self)
                LBFGS(variables_of(parameters, "parameters"), {iterations, history, tolerance});
          },
          "parameters"_a, nb::kw_only(), "max_iterations"_a = LBFGSOptions().max_iterations,
          "history_size"_a = LBFGSOptions().history_size, "tolerance"_a = LBFGSOptions().tolerance)
      .def(
          "minimize",
          [type = named_tuple("Minimum", {"loss", "iterations", "converged"})](
              const LBFGS& self, const std::function<Tensor()>& loss) {
            const Minimum found = without_gil([&] { return self.minimize(loss); });
            return nb::borrow<nb::tuple>(type(found.loss, found.iterations, found.converged));
          },
          "loss"_a,
          "Moves the parameters to a local minimum of `loss()`, which reads them, in one compiled "
          "loop. Gives the loss, the number of iterations, and whether the gradient came within "
          "the tolerance.");
}

void bind_schedules(nb::module_& module) {
  module.def("constant_schedule", constant_schedule, "rate"_a, "Always `rate`.");
  module.def("linear_schedule", linear_schedule, "rate"_a, "steps"_a, "final_rate"_a = 0.0,
             "A straight line from `rate` to `final_rate` in `steps`, where it stays.");
  module.def("cosine_schedule", cosine_schedule, "rate"_a, "steps"_a, "final_rate"_a = 0.0,
             "Half a cosine wave from `rate` to `final_rate` in `steps`, where it stays.");
  module.def("step_schedule", step_schedule, "rate"_a, "step_size"_a, "gamma"_a = 0.1,
             "Multiplies the rate by `gamma` after every `step_size` steps.");
  module.def("warmup_schedule", warmup_schedule, "steps"_a, "then"_a,
             "Rises in `steps` equal parts to where `then`, a rate or a schedule, starts, and "
             "follows it from there.");
}

void bind_clipping(nb::module_& module) {
  module.def(
      "clip_grad_norm",
      [](const NamedTensors& gradients, double max_norm) {
        const ClippedGradients clipped = clip_grad_norm(gradients, max_norm);
        return std::pair(clipped.gradients, clipped.norm);
      },
      "gradients"_a, "max_norm"_a,
      "Scales all gradients alike, so that their joint Euclidean norm is at most `max_norm`.\n\n"
      "Returns them, and the norm that they had.");
  module.def("clip_grad_value", clip_grad_value, "gradients"_a, "limit"_a,
             "Returns the gradients with each element clipped to within `limit` of zero.");
}

void bind_files(nb::module_& module) {
  module.def(
      "save_safetensors",
      [](const Path& path, const NamedTensors& tensors, const std::optional<Metadata>& metadata) {
        without_gil([&] { save_safetensors(path, tensors, metadata.value_or(Metadata())); });
      },
      "path"_a, "tensors"_a, "metadata"_a = nb::none(),
      "Writes named tensors as a safetensors file, which replaces `path` atomically.");
  module.def(
      "load_safetensors",
      [](const Path& path) {
        report_reading(path);
        const Safetensors file = without_gil([&] { return load_safetensors(path); });
        return std::pair(file.tensors, file.metadata);
      },
      "path"_a, "Returns the named tensors and the metadata of a safetensors file.");
  module.def(
      "save_checkpoint",
      [](const Path& path, nb::handle model, nb::handle optimizer,
         const std::optional<Metadata>& metadata) {
        const NamedVariables weights = variables_of(model, "state");
        const NamedVariables slots = variables_of(optimizer, "state");
        without_gil([&] { save_checkpoint(path, weights, slots, metadata.value_or(Metadata())); });
      },
      "path"_a, "model"_a, "optimizer"_a = nb::none(), "metadata"_a = nb::none(),
      "Atomically writes the state of a model, of its optimiser and of the random numbers.\n\n"
      "Either may also be a dict of Tensors. The file is in the safetensors format.");
  module.def(
      "load_checkpoint",
      [](const Path& path, nb::handle model, nb::handle optimizer) {
        const NamedVariables weights = variables_of(model, "state");
        const NamedVariables slots = variables_of(optimizer, "state");
        report_reading(path);
        return without_gil([&] { return load_checkpoint(path, weights, slots); });
      },
      "path"_a, "model"_a, "optimizer"_a = nb::none(),
      "Restores all that save_checkpoint wrote or none of it, and returns its metadata.\n\n"
      "Without an optimiser, the file's entries for one are passed over.");
}

}  // namespace

void bind_training(nb::module_& module) {
  nb::module_ submodule =
      module.def_submodule("optim", "Optimisers, learning-rate schedules and gradient clipping.");
  bind_optimizers(submodule);
  bind_lbfgs(submodule);
  bind_schedules(submodule);
  bind_clipping(submodule);
  bind_files(module);
}

}  // namespace plait::python
