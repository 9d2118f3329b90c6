#pragma once

#include <functional>

#include "plait/recurrent.h"

namespace plait::ops {

/// The equations of one step of a recurrent layer, with every variant that a front end has.
struct RecurrentCell {
  /// A GRU's reset gate scales either the hidden state, or its product with the weights.
  enum class Kind : uint8_t { Plain, GruResettingState, GruResettingProduct, Lstm };
  using Activation = std::function<Tensor(const Tensor&)>;

  int gate_count() const { return kind == Kind::Plain ? 1 : kind == Kind::Lstm ? 4 : 3; }
  int state_count() const { return kind == Kind::Lstm ? 2 : 1; }

  Kind kind = Kind::Plain;
  /// The functions of the gates, of the candidate, and of an LSTM's cell, as far as there are such.
  std::vector<Activation> activations = {};
  /// Where each gate lies among the weights. A GRU lists update and reset, and its candidate always
  /// lies last. An LSTM lists input, output, forget and candidate.
  std::vector<int> gate_places = {0, 1, 2, 3};
  /// The sums of products are clipped to this size before they are activated.
  std::optional<double> limit = {};
  /// Whether an LSTM's forget gate is 1 less its input gate.
  bool couples_gates = false;
  /// [3 * width]: the weights with which an LSTM's input, output and forget gates see the cell.
  std::optional<Tensor> peepholes = {};
};

/// Runs `cell` over [steps, batch, features]. `name` is the operator to blame.
RecurrentResult run_recurrent(const Tensor& x, const RecurrentCell& cell,
                              const RecurrentWeights& weights, const RecurrentOptions& options,
                              std::string_view name);

}  // namespace plait::ops
