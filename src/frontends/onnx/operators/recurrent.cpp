#include "base/text.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/named_activations.h"
#include "frontends/onnx/operators.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/loops.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"

// RNN, GRU and LSTM. What a step takes from its input is computed for all steps in one product, and
// only the rest runs in a loop, of which each direction has its own.

namespace plait::onnx {
namespace {

using namespace ops;

/// The parameters of one direction. The gates lie side by side along the last axis of each.
struct RecurrentWeights {
  /// `number` gates, from the gate `first` on.
  Tensor gates(const Tensor& x, int first, int number = 1) const {
    return narrow(x, rank_of(x) - 1, width * first, width * number);
  }
  Tensor activate(int function, const Tensor& x) const {
    return activations[function](limit ? clip(x, -*limit, *limit) : x);
  }

  Expr width;
  /// [width, gates * width]
  Tensor recurrence;
  Tensor input_bias;
  Tensor recurrence_bias;
  std::optional<Tensor> peepholes;
  std::vector<NamedActivation> activations;
  std::optional<double> limit;
};

struct RecurrentCell {
  /// What is added to the products of the input and its weights.
  Tensor bias;
  /// The next state, from that sum and the last state. The hidden state comes first.
  std::function<Tensors(const Tensor& projected, const Tensors& state)> step;
};

RecurrentCell plain_cell(const RecurrentWeights& weights) {
  return {weights.input_bias + weights.recurrence_bias,
          [=](const Tensor& projected, const Tensors& state) -> Tensors {
            return {weights.activate(0, projected + matmul(state[0], weights.recurrence))};
          }};
}

Tensor gru_mix(const Tensor& update, const Tensor& candidate, const Tensor& hidden) {
  return (1 - update) * candidate + update * hidden;
}

RecurrentCell gru_cell_resetting_state(const RecurrentWeights& weights) {
  const Tensor of_gates = weights.gates(weights.recurrence, 0, 2);
  const Tensor of_candidate = weights.gates(weights.recurrence, 2);
  const auto step = [=](const Tensor& projected, const Tensors& state) -> Tensors {
    const Tensor gates =
        weights.activate(0, weights.gates(projected, 0, 2) + matmul(state[0], of_gates));
    const Tensor recalled = matmul(weights.gates(gates, 1) * state[0], of_candidate);
    const Tensor candidate = weights.activate(1, weights.gates(projected, 2) + recalled);
    return {gru_mix(weights.gates(gates, 0), candidate, state[0])};
  };
  return {weights.input_bias + weights.recurrence_bias, step};
}

RecurrentCell gru_cell_resetting_product(const RecurrentWeights& weights) {
  const auto step = [=](const Tensor& projected, const Tensors& state) -> Tensors {
    const Tensor recalled = matmul(state[0], weights.recurrence) + weights.recurrence_bias;
    const auto gate = [&](int number) {
      return weights.activate(0,
                              weights.gates(projected, number) + weights.gates(recalled, number));
    };
    const Tensor candidate =
        weights.activate(1, weights.gates(projected, 2) + gate(1) * weights.gates(recalled, 2));
    return {gru_mix(gate(0), candidate, state[0])};
  };
  return {weights.input_bias, step};
}

RecurrentCell lstm_cell(const RecurrentWeights& weights, bool couples_gates) {
  const auto step = [=](const Tensor& projected, const Tensors& state) -> Tensors {
    const Tensor sums = projected + matmul(state[0], weights.recurrence);
    const auto gate = [&](int number, const Tensor& cell) {
      Tensor x = weights.gates(sums, number);
      if (weights.peepholes) x += weights.gates(*weights.peepholes, number) * cell;
      return weights.activate(0, x);
    };
    const Tensor admitted = gate(0, state[1]);
    const Tensor kept = couples_gates ? 1 - admitted : gate(2, state[1]);
    const Tensor cell = kept * state[1] + admitted * weights.activate(1, weights.gates(sums, 3));
    // As in ONNX Runtime, the limit is for sums of products, and not for the cell.
    return {gate(1, cell) * weights.activations[2](cell), cell};
  };
  return {weights.input_bias + weights.recurrence_bias, step};
}

/// What tells the three operators apart.
struct RecurrentKind {
  int gates;
  int states;
  std::vector<std::string> activations;
  std::function<RecurrentCell(const RecurrentWeights&)> cell;
};

/// Those of each direction in turn.
std::vector<NamedActivation> recurrent_activations(Call& call, const RecurrentKind& kind,
                                                   int directions) {
  const int needed = count(kind.activations) * directions;
  auto names = call.find<std::vector<std::string>>("activations")
                   .value_or(directions == 1 ? kind.activations
                                             : joined(kind.activations, kind.activations));
  // The specification's own default for RNN has two, whatever the direction.
  if (needed == 1 && count(names) == 2) names.pop_back();
  if (count(names) != needed) {
    fail<FormatError>("expected {} activations, got {}", needed, names.size());
  }
  std::vector<NamedActivation> functions = map_each(names, NamedActivation::called);
  const auto hand_out = [&](std::string_view name, std::optional<double> NamedActivation::* field) {
    const auto values = call.find<std::vector<double>>(name).value_or(std::vector<double>());
    // Only the functions that take a value use one up.
    int next = 0;
    for (NamedActivation& function : functions) {
      if (next < count(values) && function.*field) function.*field = values[next++];
    }
  };
  hand_out("activation_alpha", &NamedActivation::alpha);
  hand_out("activation_beta", &NamedActivation::beta);
  return functions;
}

class RecurrentLayer {
 public:
  RecurrentLayer(Call& call, RecurrentKind kind)
      : call_(call),
        kind_(std::move(kind)),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        is_batch_first_(call.flag("layout")),
        x_(swapped_if_batch_first(computed_floats(input_of_rank(call, 0, 3)))),
        steps_(shape_of(x_)[0]),
        batch_(shape_of(x_)[1]),
        width_(shape_of(input_of_rank(call, 2, 3))[2]),
        activations_(recurrent_activations(call, kind_, directions_)),
        limit_(call.find<double>("clip")) {
    // It only says whether the first output is optional.
    if (call.opset() < 7) call.ignore("output_sequence");
    const std::optional<int64_t> stated = call.find<int64_t>("hidden_size");
    if (stated && !assume_equal(width_, *stated)) {
      fail<ArgumentError>("hidden_size is {}, but R is {}", *stated, type_of(call.input(2)));
    }
    if (limit_ && !(*limit_ >= 0)) fail<FormatError>("cannot clip to {}", *limit_);
    if (call.has_input(4)) {
      lengths_ = expand_dims(integers_below(input_of_shape(call, 4, {batch_}), steps_ + 1), 1);
    }
  }

  /// The hidden state after each step, and then the last of each state.
  Tensors outputs() const {
    const std::vector<Tensors> runs =
        map_each(sequence(0, directions_), [&](int direction) { return run(direction); });
    const auto stacked = [&](int result, int axis) {
      const Tensors pieces = map_each(runs, [&](const Tensors& one) { return one[result]; });
      return cast(stack(pieces, axis), call_.input(0).dtype());
    };
    const Tensor history = stacked(kind_.states, 1);
    Tensors results{is_batch_first_ ? permute(history, {2, 0, 1, 3}) : history};
    for (int n = 0; n < kind_.states; ++n) results.push_back(swapped_if_batch_first(stacked(n, 0)));
    return results;
  }

 private:
  Tensor swapped_if_batch_first(const Tensor& x) const {
    return is_batch_first_ ? swapaxes(x, 0, 1) : x;
  }

  Tensor share_of(const Tensor& x, int direction) const {
    return cast(computed_floats(squeeze(narrow(x, 0, direction, 1), 0)), x_.dtype());
  }

  Tensor parameter(int position, int direction, const Shape& shape) const {
    return share_of(input_of_shape(call_, position, joined({directions_}, shape)), direction);
  }

  RecurrentWeights weights_of(int direction) const {
    const Expr all = width_ * kind_.gates;
    const Tensor biases =
        call_.has_input(3) ? parameter(3, direction, {all * 2}) : zeros({all * 2}, x_.dtype());
    const int functions = count(kind_.activations);
    const bool has_peepholes = kind_.states == 2 && call_.has_input(7);
    return {width_,
            matrix_transpose(parameter(2, direction, {all, width_})),
            narrow(biases, 0, 0, all),
            narrow(biases, 0, all, all),
            has_peepholes ? std::optional(parameter(7, direction, {width_ * 3})) : std::nullopt,
            part(activations_, functions * direction, functions * (direction + 1)),
            limit_};
  }

  Tensors initial_state(int direction) const {
    return map_each(sequence(5, 5 + kind_.states), [&](int position) {
      if (!call_.has_input(position)) return zeros({batch_, width_}, x_.dtype());
      const Shape shape =
          is_batch_first_ ? Shape{batch_, directions_, width_} : Shape{directions_, batch_, width_};
      return share_of(swapped_if_batch_first(input_of_shape(call_, position, shape)), direction);
    });
  }

  /// The last of each state, and then the hidden state after each step.
  Tensors run(int direction) const {
    const RecurrentCell cell = kind_.cell(weights_of(direction));
    const Tensor weights = parameter(1, direction, {width_ * kind_.gates, shape_of(x_)[2]});
    const Tensor projected = matmul(x_, matrix_transpose(weights)) + cell.bias;
    const bool is_reversed = direction == 1 || direction_ == "reverse";
    const auto advance_state = [&](const Tensor& number, const Tensors& state) {
      const Tensor time = is_reversed ? size_value(steps_ - 1) - number : number;
      Tensors next = cell.step(take(projected, time, 0), state);
      if (!lengths_) return joined(next, {next[0]});
      // In its padding a sequence stands still, so in reverse it starts from its own end.
      const Tensor is_running = time < *lengths_;
      for (int n = 0; n < count(next); ++n) next[n] = where(is_running, next[n], state[n]);
      return joined(next, {where(is_running, next[0], 0)});
    };
    Tensors results = repeat_rounds(steps_, initial_state(direction), advance_state);
    if (is_reversed) results.back() = flip(results.back(), 0);
    // An empty sequence has no last output, and gets zeros as in ONNX Runtime.
    const Tensor has_steps = lengths_.value_or(size_value(steps_)) > 0;
    for (int n = 0; n < kind_.states; ++n) results[n] = where(has_steps, results[n], 0);
    return results;
  }

  const Call& call_;
  const RecurrentKind kind_;
  const std::string direction_;
  const int directions_;
  const bool is_batch_first_;
  /// [steps, batch, features]
  const Tensor x_;
  const Expr steps_;
  const Expr batch_;
  const Expr width_;
  const std::vector<NamedActivation> activations_;
  const std::optional<double> limit_;
  /// [batch, 1]
  std::optional<Tensor> lengths_;
};

Results translate_rnn(Call& call) {
  return RecurrentLayer(call, {1, 1, {"Tanh"}, plain_cell}).outputs();
}

Results translate_gru(Call& call) {
  const auto cell =
      call.flag("linear_before_reset") ? gru_cell_resetting_product : gru_cell_resetting_state;
  return RecurrentLayer(call, {3, 1, {"Sigmoid", "Tanh"}, cell}).outputs();
}

Results translate_lstm(Call& call) {
  const auto cell = [couples_gates = call.flag("input_forget")](const RecurrentWeights& weights) {
    return lstm_cell(weights, couples_gates);
  };
  return RecurrentLayer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, cell}).outputs();
}

}  // namespace

OperatorTable recurrent_operators() {
  return {{"GRU", translate_gru}, {"LSTM", translate_lstm}, {"RNN", translate_rnn}};
}

}  // namespace plait::onnx
