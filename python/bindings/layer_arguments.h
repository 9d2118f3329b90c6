#pragma once

#include "binding.h"
#include "plait/nn.h"

// What the bindings of the layer operators, of `nn` and of `optim` share.

namespace plait::python {

/// One number for all spatial axes, or one for each.
using Numbers = std::variant<int64_t, PerAxis>;
/// Padding is numbers, of which an axis may have a pair (before, after), or "same" or "valid".
using PaddingArgument =
    std::variant<int64_t, std::string,
                 std::vector<std::variant<int64_t, std::pair<int64_t, int64_t>>>>;

PerAxis per_axis(const Numbers& numbers);
Padding to_padding(const PaddingArgument& padding);

/// Python has a recurrent state of one tensor bare, and that of an LSTM as a pair.
using StatePair = std::pair<Tensor, Tensor>;

inline Tensors state_list(const std::optional<Tensor>& state) {
  return state ? Tensors{*state} : Tensors{};
}

inline Tensors state_list(const std::optional<StatePair>& state) {
  return state ? Tensors{state->first, state->second} : Tensors{};
}

template <class State>
std::pair<Tensor, State> output_and_state(const RecurrentResult& result) {
  if constexpr (std::is_same_v<State, Tensor>) {
    return {result.output, result.state[0]};
  } else {
    return {result.output, {result.state[0], result.state[1]}};
  }
}

void bind_nn(nb::module_ module);

}  // namespace plait::python
