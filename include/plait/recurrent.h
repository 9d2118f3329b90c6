#pragma once

#include <optional>
#include <string_view>

#include "plait/tensor.h"

// One layer of a recurrent network in one direction, over [steps, batch, features], with PyTorch's
// equations and order of gates. The steps are a loop inside the program, so one program serves
// sequences of any length. `nn::RNN`, `nn::GRU` and `nn::LSTM` own weights and stack these layers.

namespace plait {

struct RecurrentWeights {
  /// These are [gates * width, features] and [gates * width, width].
  Tensor weight_ih;
  Tensor weight_hh;
  /// Each is [gates * width].
  std::optional<Tensor> bias_ih = {};
  std::optional<Tensor> bias_hh = {};
};

struct RecurrentOptions {
  /// The hidden state before the first step, and for an LSTM then its cell. Each is [batch, width],
  /// and by default zeros.
  Tensors state = {};
  bool reverse = false;
  /// How many steps each sequence has. Past them its state stands still, and its output is zeros.
  std::optional<Tensor> lengths = {};
};

struct RecurrentResult {
  /// The hidden state after each step.
  Tensor output;
  /// The state after the last step, in the form that a call takes.
  Tensors state;
};

/// `nonlinearity` is "tanh" or "relu".
PLAIT_API RecurrentResult rnn(const Tensor& x, const RecurrentWeights& weights,
                              const RecurrentOptions& options = {},
                              std::string_view nonlinearity = "tanh");
/// The gates are reset, update and candidate.
PLAIT_API RecurrentResult gru(const Tensor& x, const RecurrentWeights& weights,
                              const RecurrentOptions& options = {});
/// The gates are input, forget, candidate and output.
PLAIT_API RecurrentResult lstm(const Tensor& x, const RecurrentWeights& weights,
                               const RecurrentOptions& options = {});

}  // namespace plait
