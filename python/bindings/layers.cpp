#include "plait/layers.h"

#include "layer_arguments.h"

namespace plait::python {
namespace {

using OptionalTensor = std::optional<Tensor>;

LossReduction to_reduction(const std::string& name) {
  if (name == "mean") return LossReduction::Mean;
  if (name == "sum") return LossReduction::Sum;
  if (name == "none") return LossReduction::None;
  throw ArgumentError("the reduction must be 'mean', 'sum' or 'none', not '" + name + "'");
}

void bind_convolutions(nb::module_& module, int dimensions) {
  const std::string suffix = std::to_string(dimensions) + "d";
  module.def(
      ("conv" + suffix).c_str(),
      [dimensions](const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                   const Numbers& stride, const PaddingArgument& padding, const Numbers& dilation,
                   int64_t groups) {
        return Convolution{dimensions}(
            x, weight, bias, {per_axis(stride), to_padding(padding), per_axis(dilation), groups});
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1,
      "Convolves [batch, in, spatial...] with a weight [out, in / groups, kernel...].\n\n"
      "`padding` is a number, a number or a pair (before, after) for each axis, 'valid', or "
      "'same' for a result of ceil(size / stride) elements.");
  module.def(
      ("conv_transpose" + suffix).c_str(),
      [dimensions](const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                   const Numbers& stride, const PaddingArgument& padding,
                   const Numbers& output_padding, int64_t groups, const Numbers& dilation) {
        return Convolution{dimensions, true}(
            x, weight, bias,
            {per_axis(stride), to_padding(padding), per_axis(dilation), groups,
             per_axis(output_padding)});
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1,
      "The gradient of a convolution for its input, with a weight [in, out / groups, kernel...]."
      "\n\nWith 'same' padding the result has size * stride elements.");
}

void bind_pools(nb::module_& module, int dimensions) {
  const std::string suffix = std::to_string(dimensions) + "d";
  const auto find_maxima = [dimensions](const Tensor& x, const Numbers& kernel_size,
                                        const std::optional<Numbers>& stride,
                                        const PaddingArgument& padding, const Numbers& dilation,
                                        bool ceil_mode) {
    return MaxPooling{dimensions}.with_indices(
        x, per_axis(kernel_size),
        {per_axis(stride.value_or(kernel_size)), to_padding(padding), per_axis(dilation),
         ceil_mode});
  };
  // Two overloads, so that type checkers know that the plain call gives one tensor.
  module.def(
      ("max_pool" + suffix).c_str(),
      [find_maxima](const Tensor& x, const Numbers& kernel_size,
                    const std::optional<Numbers>& stride, const PaddingArgument& padding,
                    const Numbers& dilation, bool ceil_mode) {
        return find_maxima(x, kernel_size, stride, padding, dilation, ceil_mode).first;
      },
      "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false,
      "The largest element of each window of [batch, channels, spatial...], or NaN if it has one.");
  module.def(
      ("max_pool" + suffix).c_str(),
      [find_maxima](const Tensor& x, const Numbers& kernel_size,
                    const std::optional<Numbers>& stride, const PaddingArgument& padding,
                    const Numbers& dilation, bool ceil_mode,
                    bool return_indices) -> std::variant<Tensor, std::pair<Tensor, Tensor>> {
        auto found = find_maxima(x, kernel_size, stride, padding, dilation, ceil_mode);
        if (return_indices) return found;
        return found.first;
      },
      "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, nb::kw_only(), "return_indices"_a,
      "`return_indices` adds the row-major position, within its channel, of the first maximum "
      "or the last NaN. That element gets the gradient.");
  module.def(("avg_pool" + suffix).c_str(),
             [dimensions](const Tensor& x, const Numbers& kernel_size,
                          const std::optional<Numbers>& stride, const PaddingArgument& padding,
                          bool ceil_mode, bool count_include_pad) {
               return AveragePooling{dimensions}(x, per_axis(kernel_size),
                                                 {.stride = per_axis(stride.value_or(kernel_size)),
                                                  .padding = to_padding(padding),
                                                  .ceil_mode = ceil_mode,
                                                  .count_include_pad = count_include_pad});
             },
             "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
             "ceil_mode"_a = false, "count_include_pad"_a = true,
             "The mean of each window of [batch, channels, spatial...].");
  module.def(("adaptive_avg_pool" + suffix).c_str(),
             [dimensions](const Tensor& x, const Numbers& output_size) {
               return AdaptiveAveragePooling{dimensions}(x, per_axis(output_size));
             },
             "x"_a, "output_size"_a,
             "The means of windows that divide the spatial axes evenly into `output_size`.");
}

void bind_adaptive_max_pool(nb::module_& module, int dimensions) {
  const std::string name = "adaptive_max_pool" + std::to_string(dimensions) + "d";
  const AdaptiveMaxPooling pool{dimensions};
  module.def(
      name.c_str(), [pool](const Tensor& x, const SizeList& size) { return pool(x, size); }, "x"_a,
      "output_size"_a,
      "The maxima of windows that divide the spatial axes evenly into `output_size`.");
  module.def(
      name.c_str(),
      [pool](const Tensor& x, const SizeList& size,
             bool return_indices) -> std::variant<Tensor, std::pair<Tensor, Tensor>> {
        auto found = pool.with_indices(x, size);
        if (return_indices) return found;
        return found.first;
      },
      "x"_a, "output_size"_a, nb::kw_only(), "return_indices"_a,
      "`return_indices` adds the row-major position of each maximum within its channel.");
}

/// `Settings` are the parameters that `layer` has after its options, and `extra` describes them.
template <class State, class... Settings>
void bind_recurrence(nb::module_& module, const char* name,
                     RecurrentResult (*layer)(const Tensor&, const RecurrentWeights&,
                                              const RecurrentOptions&, Settings...),
                     const auto&... extra) {
  module.def(
      name,
      [layer](const Tensor& x, const Tensor& weight_ih, const Tensor& weight_hh,
              const OptionalTensor& bias_ih, const OptionalTensor& bias_hh,
              const std::optional<State>& state, bool reverse, const OptionalTensor& lengths,
              Settings... settings) {
        return output_and_state<State>(layer(x, {weight_ih, weight_hh, bias_ih, bias_hh},
                                             {state_list(state), reverse, lengths}, settings...));
      },
      "x"_a, "weight_ih"_a, "weight_hh"_a, "bias_ih"_a = nb::none(), "bias_hh"_a = nb::none(),
      nb::kw_only(), "state"_a = nb::none(), "reverse"_a = false, "lengths"_a = nb::none(),
      extra...,
      "One recurrent layer over [steps, batch, features], with PyTorch's order of gates.\n\n"
      "Gives the hidden state after each step, and the last state. `lengths` has the number of "
      "steps of each sequence, past which its state stands still and its output is zeros.");
}

void bind_norms(nb::module_& module) {
  module.def("softmax", softmax, "x"_a, "axis"_a = -1, "exp(x), scaled to sum to 1 along `axis`.");
  module.def("log_softmax", log_softmax, "x"_a, "axis"_a = -1,
             "The logarithm of the softmax, which stays finite where that underflows.");
  module.def("layer_norm", layer_norm, "x"_a, "normalized_shape"_a, "weight"_a = nb::none(),
             "bias"_a = nb::none(), "eps"_a = 1e-5,
             "Gives the last axes mean 0 and variance 1, then scales and shifts them.");
  module.def("rms_norm", rms_norm, "x"_a, "normalized_shape"_a, "weight"_a = nb::none(),
             "eps"_a = nb::none(),
             "Divides the last axes by their root mean square, then scales them.\n\n"
             "By default `eps` is the machine epsilon of float32, or for float64 its own.");
  module.def("group_norm", group_norm, "x"_a, "num_groups"_a, "weight"_a = nb::none(),
             "bias"_a = nb::none(), "eps"_a = 1e-5,
             "Normalises each group of channels of each sample of [batch, channels, ...].");
  module.def(
      "batch_norm",
      [](const Tensor& x, nb::handle running_mean, nb::handle running_var,
         const OptionalTensor& weight, const OptionalTensor& bias, bool training, double momentum,
         double eps) {
        const auto to_variable = [&](nb::handle statistic) -> std::optional<Variable> {
          if (statistic.is_none()) return std::nullopt;
          if (nb::isinstance<Variable>(statistic)) return nb::cast<Variable>(statistic);
          if (!training) return Variable(to_tensor(statistic));
          throw ArgumentError("batch_norm: training updates the statistics, so pass Tensors");
        };
        const auto mean = to_variable(running_mean);
        const auto variance = to_variable(running_var);
        return without_gil(
            [&] { return batch_norm(x, mean, variance, weight, bias, training, momentum, eps); });
      },
      "x"_a, "running_mean"_a.none(), "running_var"_a.none(), "weight"_a = nb::none(),
      "bias"_a = nb::none(), "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Normalises each channel of [batch, channels, ...] by the running statistics.\n\n"
      "In training it uses the batch's own, and moves the running ones, unless they are None, "
      "`momentum` of the way there in place.");
}

void bind_losses(nb::module_& module) {
  module.def(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& target, const OptionalTensor& weight,
         int64_t ignore_index, const std::string& reduction, double label_smoothing) {
        return cross_entropy(logits, target,
                             {weight, ignore_index, to_reduction(reduction), label_smoothing});
      },
      "logits"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean", "label_smoothing"_a = 0.0,
      "The cross-entropy of logits [classes] or [batch, classes, ...].\n\n"
      "`target` holds the class of each sample, and one out of range is an error; or it has the "
      "shape of `logits` and holds probabilities. `weight` has a factor for each class.");
  module.def(
      "nll_loss",
      [](const Tensor& x, const Tensor& target, const OptionalTensor& weight,
         std::optional<int64_t> ignore_index, const std::string& reduction) {
        return nll_loss(x, target, weight, ignore_index, to_reduction(reduction));
      },
      "log_probabilities"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(),
      "ignore_index"_a.none() = -100, "reduction"_a = "mean",
      "`cross_entropy` with classes as the target, for logits that have been through "
      "`log_softmax`.");
  module.def(
      "mse_loss",
      [](const Tensor& x, const Tensor& target, const std::string& reduction) {
        return mse_loss(x, target, to_reduction(reduction));
      },
      "x"_a, "target"_a, nb::kw_only(), "reduction"_a = "mean",
      "The squared differences of two tensors of one shape: their 'mean', their 'sum' or 'none'.");
  module.def(
      "binary_cross_entropy_with_logits",
      [](const Tensor& logits, const Tensor& target, const OptionalTensor& weight,
         const std::string& reduction, const OptionalTensor& pos_weight) {
        return binary_cross_entropy_with_logits(logits, target, weight, to_reduction(reduction),
                                                pos_weight);
      },
      "logits"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "reduction"_a = "mean",
      "pos_weight"_a = nb::none(),
      "The cross-entropy between sigmoid(logits) and `target`.\n\n"
      "`weight` scales each loss, and `pos_weight` its positive term.");
}

}  // namespace

PerAxis per_axis(const Numbers& numbers) {
  const auto* single = std::get_if<int64_t>(&numbers);
  return single != nullptr ? PerAxis{*single} : std::get<PerAxis>(numbers);
}

Padding to_padding(const PaddingArgument& padding) {
  if (const auto* amount = std::get_if<int64_t>(&padding)) return {{*amount}};
  if (const auto* name = std::get_if<std::string>(&padding)) {
    if (*name == "same") return Padding::same();
    if (*name == "valid") return {};
    throw ArgumentError("the padding must be numbers, 'same' or 'valid', not '" + *name + "'");
  }
  Padding ends{.before = {}};
  for (const auto& axis : std::get<2>(padding)) {
    const auto* both = std::get_if<int64_t>(&axis);
    const auto [before, after] = both != nullptr ? std::pair(*both, *both) : std::get<1>(axis);
    ends.before.push_back(before);
    ends.after.push_back(after);
  }
  return ends;
}

void bind_layers(nb::module_& module) {
  module.def("linear", linear, "x"_a, "weight"_a, "bias"_a = nb::none(),
             "x @ weight.T + bias, for a weight [out, in].");
  module.def("embedding", embedding, "indices"_a, "weight"_a, "padding_idx"_a = nb::none(),
             "The rows of `weight` that `indices` name. A negative index is an error.\n\n"
             "The row `padding_idx` gets no gradient.");
  module.def("dropout", dropout, "x"_a, "p"_a = 0.5, "training"_a = true, nb::kw_only(),
             "key"_a = nb::none(),
             "In training, zeroes each element with probability `p`, and divides the others by "
             "1 - p.\n\nWithout a key it draws from the global random state.");
  for (const int dimensions : {1, 2, 3}) {
    bind_convolutions(module, dimensions);
    bind_pools(module, dimensions);
    bind_adaptive_max_pool(module, dimensions);
  }
  bind_recurrence<Tensor>(module, "rnn", rnn, "nonlinearity"_a = "tanh");
  bind_recurrence<Tensor>(module, "gru", gru);
  bind_recurrence<StatePair>(module, "lstm", lstm);
  bind_norms(module);
  bind_losses(module);
  bind_nn(module.def_submodule("nn", "Layers that own their weights, named as PyTorch's are."));
}

}  // namespace plait::python
