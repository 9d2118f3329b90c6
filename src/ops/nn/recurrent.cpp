#include "ops/nn/recurrent.h"

#include "ops/core/core.h"
#include "plait/activations.h"
#include "plait/linear_algebra.h"

// What a step takes from its input is computed for all steps in one product, and only the rest runs
// in a loop.

namespace plait {

using namespace ops;

namespace {

/// One step of a cell with checked weights. The gates lie side by side along the last axis of each.
struct RecurrentStep {
  /// The next state, from the input's product plus input_offset(), and the last state.
  Tensors operator()(const Tensor& projected, const Tensors& state) const {
    using enum RecurrentCell::Kind;
    switch (cell.kind) {
      case Plain: return {activate(0, projected + matmul(state[0], recurrence))};
      case GruResettingState: return {gru_resetting_state(projected, state[0])};
      case GruResettingProduct: return {gru_resetting_product(projected, state[0])};
      case Lstm: break;
    }
    return lstm_step(projected, state);
  }

  /// The biases that can be added before the loop.
  Tensor input_offset() const {
    const bool is_apart = cell.kind == RecurrentCell::Kind::GruResettingProduct;
    return is_apart ? input_bias : input_bias + recurrence_bias;
  }

  /// `number` gates, from the one at `place` on.
  Tensor gates(const Tensor& x, int place, int number = 1) const {
    return narrow(x, rank_of(x) - 1, width * place, width * number);
  }

  Tensor activate(int function, const Tensor& x) const {
    return cell.activations[function](cell.limit ? clip(x, -*cell.limit, *cell.limit) : x);
  }

  static Tensor gru_mix(const Tensor& update, const Tensor& candidate, const Tensor& hidden) {
    return (1 - update) * candidate + update * hidden;
  }

  Tensor gru_resetting_state(const Tensor& projected, const Tensor& hidden) const {
    const Tensor both = activate(0, gates(projected, 0, 2) + matmul(hidden, gate_recurrence));
    const Tensor recalled = matmul(gates(both, cell.gate_places[1]) * hidden, candidate_recurrence);
    const Tensor candidate = activate(1, gates(projected, 2) + recalled);
    return gru_mix(gates(both, cell.gate_places[0]), candidate, hidden);
  }

  Tensor gru_resetting_product(const Tensor& projected, const Tensor& hidden) const {
    const Tensor recalled = matmul(hidden, recurrence) + recurrence_bias;
    const auto gate = [&](int number) {
      const int place = cell.gate_places[number];
      return activate(0, gates(projected, place) + gates(recalled, place));
    };
    const Tensor candidate = activate(1, gates(projected, 2) + gate(1) * gates(recalled, 2));
    return gru_mix(gate(0), candidate, hidden);
  }

  Tensors lstm_step(const Tensor& projected, const Tensors& state) const {
    const Tensor sums = projected + matmul(state[0], recurrence);
    const auto gate = [&](int number, const Tensor& memory) {
      Tensor x = gates(sums, cell.gate_places[number]);
      if (peepholes) x += gates(*peepholes, number) * memory;
      return activate(0, x);
    };
    const Tensor admitted = gate(0, state[1]);
    const Tensor kept = cell.couples_gates ? 1 - admitted : gate(2, state[1]);
    const Tensor memory =
        kept * state[1] + admitted * activate(1, gates(sums, cell.gate_places[3]));
    // As in ONNX Runtime, the limit is for sums of products, and not for the cell.
    return {gate(1, memory) * cell.activations[2](memory), memory};
  }

  const RecurrentCell& cell;
  Expr width;
  /// [width, gates * width]
  Tensor recurrence;
  Tensor input_bias;
  Tensor recurrence_bias;
  std::optional<Tensor> peepholes = {};
  /// The two parts of `recurrence` that a GRU which resets its state multiplies by. They are cut
  /// outside the loop, so that constant ones are prepacked.
  Tensor gate_recurrence = {};
  Tensor candidate_recurrence = {};
};

/// Gives the last of each state, and then the hidden state after each step.
Tensors loop_over_steps(const RecurrentStep& step, const Tensor& projected, const Tensors& initial,
                        bool is_reversed, const std::optional<Tensor>& lengths) {
  const Expr& steps = shape_of(projected)[0];
  const auto advance_state = [&](const Tensor& number, const Tensors& state) {
    const Tensor time = is_reversed ? size_value(steps - 1) - number : number;
    Tensors next = step(take(projected, time, 0), state);
    if (!lengths) return joined(next, {next[0]});
    // In its padding a sequence stands still, so in reverse it starts from its own end.
    const Tensor is_running = time < *lengths;
    for (int n = 0; n < count(next); ++n) next[n] = where(is_running, next[n], state[n]);
    return joined(next, {where(is_running, next[0], 0)});
  };
  Tensors results = repeat_rounds(steps, initial, advance_state);
  if (is_reversed) results.back() = flip(results.back(), 0);
  return results;
}

}  // namespace

RecurrentResult ops::run_recurrent(const Tensor& x, const RecurrentCell& cell,
                                   const RecurrentWeights& weights, const RecurrentOptions& options,
                                   std::string_view name) {
  check_floats(x, name);
  if (rank_of(x) != 3 || rank_of(weights.weight_hh) != 2) {
    fail<ArgumentError>(
        "{}: expected [steps, batch, features] and a matrix weight_hh, got {} and {}", name,
        type_of(x), type_of(weights.weight_hh));
  }
  if (!options.state.empty() && count(options.state) != cell.state_count()) {
    fail<ArgumentError>("{}: the state is {} tensors, not {}", name, cell.state_count(),
                        count(options.state));
  }
  const DType wide = arithmetic_type(x.dtype());
  const auto operand = [&](const std::optional<Tensor>& given, const Shape& shape,
                           std::string_view what) {
    if (!given) return zeros(shape, wide);
    check_floats(*given, name);
    return cast(with_shape(*given, shape, name, what), wide);
  };
  const Expr& batch = shape_of(x)[1];
  const Expr& width = shape_of(weights.weight_hh)[1];
  const Expr all = width * cell.gate_count();
  RecurrentStep step{
      cell, width, matrix_transpose(operand(weights.weight_hh, {all, width}, "weight_hh")),
      operand(weights.bias_ih, {all}, "bias_ih"), operand(weights.bias_hh, {all}, "bias_hh")};
  if (cell.peepholes) step.peepholes = operand(cell.peepholes, {width * 3}, "peepholes");
  if (cell.kind == RecurrentCell::Kind::GruResettingState) {
    step.gate_recurrence = step.gates(step.recurrence, 0, 2);
    step.candidate_recurrence = step.gates(step.recurrence, 2);
  }
  const Tensors initial = map_each(sequence(0, cell.state_count()), [&](int n) {
    return operand(options.state.empty() ? std::nullopt : std::optional(options.state[n]),
                   {batch, width}, "state");
  });
  std::optional<Tensor> lengths;
  if (options.lengths) {
    const Tensor given = with_shape(*options.lengths, {batch}, name, "lengths");
    lengths = expand_dims(integers_below(given, shape_of(x)[0] + 1), 1);
  }
  const Tensor matrix = operand(weights.weight_ih, {all, shape_of(x)[2]}, "weight_ih");
  const Tensor projected = matmul(widen(x), matrix_transpose(matrix)) + step.input_offset();
  const Tensors results =
      map_each(loop_over_steps(step, projected, initial, options.reverse, lengths),
               [&](const Tensor& result) { return cast(result, x.dtype()); });
  return {results.back(), part(results, 0, cell.state_count())};
}

RecurrentResult rnn(const Tensor& x, const RecurrentWeights& weights,
                    const RecurrentOptions& options, std::string_view nonlinearity) {
  if (nonlinearity != "tanh" && nonlinearity != "relu") {
    fail<ArgumentError>(R"(rnn: nonlinearity must be "tanh" or "relu", not {})",
                        quote(nonlinearity));
  }
  const RecurrentCell cell{RecurrentCell::Kind::Plain, {nonlinearity == "tanh" ? tanh : relu}};
  return run_recurrent(x, cell, weights, options, "rnn");
}

RecurrentResult gru(const Tensor& x, const RecurrentWeights& weights,
                    const RecurrentOptions& options) {
  const RecurrentCell cell{RecurrentCell::Kind::GruResettingProduct, {sigmoid, tanh}, {1, 0}};
  return run_recurrent(x, cell, weights, options, "gru");
}

RecurrentResult lstm(const Tensor& x, const RecurrentWeights& weights,
                     const RecurrentOptions& options) {
  const RecurrentCell cell{RecurrentCell::Kind::Lstm, {sigmoid, tanh, tanh}, {0, 3, 1, 2}};
  return run_recurrent(x, cell, weights, options, "lstm");
}

}  // namespace plait
