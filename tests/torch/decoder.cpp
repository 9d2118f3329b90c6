#include <plait/plait.h>

#include <string>

// The decoder of tests/support/decoder.py in C++. It reads the weights, the past and the tokens
// from the .npz file that is its first argument, and saves the features of each token as the
// second.

namespace {

using namespace plait;

constexpr int64_t heads = 4;
constexpr int layers = 2;

Tensors step(const NamedVariables& weights, const Tensors& given) {
  Tensors results{given[0]};
  for (int n = 0; n < layers; ++n) {
    const auto apply = [&](const std::string& name, const Tensor& input) {
      return linear(input, weights.at(name + std::to_string(n)));
    };
    Tensor x = results[0];
    const Tensor normed = layer_norm(x, {x.size(-1)});
    const auto project = [&](const char* name) {
      return reshape(apply(name, normed), {1, heads, 1, -1});
    };
    const Tensor keys = concat({given[1 + 2 * n], project("key")}, 2);
    const Tensor values = concat({given[2 + 2 * n], project("value")}, 2);
    const Tensor attended = scaled_dot_product_attention(project("query"), keys, values);
    x = x + apply("mix", reshape(attended, {1, 1, -1}));
    results[0] = x + apply("down", relu(apply("up", x)));
    results.insert(results.end(), {keys, values});
  }
  return results;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const NamedTensors saved = load_npz(arguments[1]);
  NamedVariables weights;
  for (const auto& [name, tensor] : saved) freeze({weights.emplace(name, tensor).first->second});
  const Compiled decode = jit([&](const Tensors& given) { return step(weights, given); });
  Tensors state{{}};
  for (int n = 0; n < 2 * layers; ++n) state.push_back(saved.at("past" + std::to_string(n)));
  Tensors features;
  for (const Tensor& token : unstack(saved.at("tokens"))) {
    if (std::ssize(features) == saved.at("warm_tokens").item<int64_t>()) {
      release_memory();
      set_memory_limit(memory_in_use() + saved.at("spare_bytes").item<int64_t>());
    }
    state[0] = token;
    state = decode(state);
    features.push_back(state[0]);
  }
  set_memory_limit(std::nullopt);
  save_npy(arguments[2], stack(features));
}
