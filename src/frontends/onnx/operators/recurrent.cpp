#include "ops/nn/recurrent.h"

#include "frontends/onnx/operators/translations.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// The activation functions of each direction in turn. `defaults` are those of one direction.
std::vector<NamedActivation> recurrent_activations(Call& call,
                                                   const std::vector<std::string>& defaults,
                                                   int directions) {
  const int needed = count(defaults) * directions;
  auto names = call.find<std::vector<std::string>>("activations")
                   .value_or(directions == 1 ? defaults : joined(defaults, defaults));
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

/// The inputs of RNN, GRU and LSTM, most of which have an axis for the directions.
struct RecurrentInputs {
  Tensor swapped_if_batch_first(const Tensor& y) const {
    return is_batch_first ? swapaxes(y, 0, 1) : y;
  }

  Tensor parameter(int position, int direction, const Shape& shape) const {
    return of_direction(input_of_shape(call, position, joined({directions}, shape)), direction);
  }

  Tensor weights_of(int which, int direction, const Shape& shape) const {
    const Shape all = joined({directions}, shape);
    return of_direction(
        with_shape(matrices[which], all, "recurrent layer", which == 0 ? "weights W" : "weights R"),
        direction);
  }

  static Tensor of_direction(const Tensor& x, int direction) {
    return squeeze(narrow(x, 0, direction, 1), 0);
  }

  RecurrentResult run(RecurrentCell cell, int direction, bool is_reversed) const {
    const Tensor x = swapped_if_batch_first(computed_floats(input_of_rank(call, 0, 3)));
    const Expr& batch = shape_of(x)[1];
    const Expr all = width * cell.gate_count();
    RecurrentWeights weights{weights_of(0, direction, {all, shape_of(x)[2]}),
                             weights_of(1, direction, {all, width})};
    if (call.has_input(3)) {
      const Tensor biases = parameter(3, direction, {all * 2});
      weights.bias_ih = narrow(biases, 0, 0, all);
      weights.bias_hh = narrow(biases, 0, all, all);
    }
    if (cell.state_count() == 2 && call.has_input(7)) {
      cell.peepholes = parameter(7, direction, {width * 3});
    }
    const Shape states =
        is_batch_first ? Shape{batch, directions, width} : Shape{directions, batch, width};
    const Tensors initial = map_each(sequence(5, 5 + cell.state_count()), [&](int position) {
      if (!call.has_input(position)) return zeros({batch, width}, x.dtype());
      return of_direction(swapped_if_batch_first(input_of_shape(call, position, states)),
                          direction);
    });
    std::optional<Tensor> lengths;
    if (call.has_input(4)) lengths = input_of_shape(call, 4, {batch});
    RecurrentResult result =
        run_recurrent(x, cell, weights, {initial, is_reversed, lengths}, "recurrent layer");
    // An empty sequence has no last output, and gets zeros as in ONNX Runtime.
    const Tensor has_steps = (lengths ? expand_dims(*lengths, 1) : size_value(shape_of(x)[0])) > 0;
    for (Tensor& state : result.state) state = where(has_steps, state, 0);
    return result;
  }

  const Call& call;
  /// The weights of the input and of the state.
  Tensors matrices;
  int directions;
  bool is_batch_first;
  Expr width;
};

/// Gives the hidden state after each step, and then the last of each state.
Tensors translate_recurrent(Call& call, const Tensors& matrices, RecurrentCell cell,
                            const std::vector<std::string>& default_activations) {
  const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const RecurrentInputs inputs{call, matrices, way == "bidirectional" ? 2 : 1, call.flag("layout"),
                               shape_of(matrices[1])[2]};
  // The attribute only says whether the first output is optional.
  if (call.opset() < 7) call.ignore("output_sequence");
  const std::optional<int64_t> stated = call.find<int64_t>("hidden_size");
  if (stated && !assume_equal(inputs.width, *stated)) {
    fail<ArgumentError>("hidden_size is {}, but R is {}", *stated, type_of(call.input(2)));
  }
  cell.limit = call.find<double>("clip");
  if (cell.limit && !(*cell.limit >= 0)) fail<FormatError>("cannot clip to {}", *cell.limit);
  const std::vector<NamedActivation> functions =
      recurrent_activations(call, default_activations, inputs.directions);
  const std::vector<Tensors> runs = map_each(sequence(0, inputs.directions), [&](int direction) {
    const auto first = functions.begin() + std::ssize(default_activations) * direction;
    cell.activations.assign(first, first + std::ssize(default_activations));
    const RecurrentResult result = inputs.run(cell, direction, direction == 1 || way == "reverse");
    return joined({result.output}, result.state);
  });
  const auto stacked = [&](int result, int axis) {
    const Tensors pieces = map_each(runs, [&](const Tensors& one) { return one[result]; });
    return cast(stack(pieces, axis), call.input(0).dtype());
  };
  Tensors results{inputs.is_batch_first ? permute(stacked(0, 1), {2, 0, 1, 3}) : stacked(0, 1)};
  for (int n = 1; n <= cell.state_count(); ++n) {
    results.push_back(inputs.swapped_if_batch_first(stacked(n, 0)));
  }
  return results;
}

Tensors plain_weights(const Call& call) { return {call.input(1), input_of_rank(call, 2, 3)}; }

Results translate_rnn(Call& call) {
  return translate_recurrent(call, plain_weights(call), {}, {"Tanh"});
}

Results translate_gru(Call& call) {
  using enum RecurrentCell::Kind;
  return translate_recurrent(
      call, plain_weights(call),
      {call.flag("linear_before_reset") ? GruResettingProduct : GruResettingState},
      {"Sigmoid", "Tanh"});
}

Results translate_lstm(Call& call) {
  const Tensors weights = plain_weights(call);
  return lstm_with_weights(call, weights[0], weights[1]);
}

}  // namespace

Tensors lstm_with_weights(Call& call, const Tensor& input_weights, const Tensor& state_weights) {
  return translate_recurrent(
      call, {input_weights, state_weights},
      {.kind = RecurrentCell::Kind::Lstm, .couples_gates = call.flag("input_forget")},
      {"Sigmoid", "Tanh", "Tanh"});
}

OperatorTable recurrent_operators() {
  return {{"GRU", translate_gru}, {"LSTM", translate_lstm}, {"RNN", translate_rnn}};
}

}  // namespace plait::onnx
