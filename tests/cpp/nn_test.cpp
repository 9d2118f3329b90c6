#include "plait/nn.h"

#include <gtest/gtest.h>

#include "base/containers.h"
#include "ops/nn/normalization.h"
#include "plait/activations.h"
#include "plait/creation.h"
#include "plait/elementwise.h"
#include "plait/image.h"
#include "plait/indexing.h"
#include "plait/jit.h"
#include "plait/reductions.h"
#include "plait/transforms.h"

// What only C++ can reach. The Python tests cover the rest of the layers.

namespace plait::testing {
namespace {

TEST(Module, OnceFrozenIsAConstantOfCompiledFunctions) {
  const nn::Linear layer(2, 1, false);
  layer.at("weight").assign(Tensor({1, 2}, std::vector<float>{10, 1}));
  const Compiled compiled = jit([&](const Tensors& x) { return Tensors{layer(x[0])}; });
  const Tensors x{Tensor({2}, std::vector<float>{3, 4})};
  EXPECT_EQ(compiled.explain(x).find("weight0"), std::string::npos);
  nn::freeze(layer);
  EXPECT_NE(compiled.explain(x).find("weight0"), std::string::npos);
  EXPECT_EQ(compiled(x)[0].item<float>(), 34);
  EXPECT_THROW(layer.at("weight").assign(layer.at("weight")), ArgumentError);
}

TEST(Module, NamesItsLayersByPositionAndTiedWeightsOnce) {
  const nn::Linear first(2, 2, false);
  const nn::Linear last(2, 2);
  const nn::Dropout drop(1);
  const nn::Sequential model(first, relu, drop, last);
  first.add_parameter("weight", Variable(Tensor({2, 2}, std::vector<float>{1, 0, 0, -1})));
  last.add_parameter("weight", first.at("weight"));
  last.at("bias").assign(Tensor({2}, std::vector<float>{10, 20}));
  EXPECT_EQ(map_each(model.parameters(), [](const auto& named) { return named.first; }),
            (std::vector<std::string>{"0.weight", "3.bias"}));

  const Tensor x({2}, std::vector<float>{3, 4});
  EXPECT_EQ(sum(model(x)).item<float>(), 30);
  model.eval();
  EXPECT_EQ(sum(model(x)).item<float>(), 33);
  EXPECT_THROW(first.add_module("loop", model), ArgumentError);
}

TEST(Module, StacksTheStatesOfRecurrentLayersAndDirections) {
  const nn::LSTM layer(3, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  const auto [output, state] = layer(ones({5, 7, 3}));
  EXPECT_EQ(output.shape(), (std::vector<int64_t>{5, 7, 8}));
  ASSERT_EQ(state.size(), 2);
  EXPECT_EQ(state[1].shape(), (std::vector<int64_t>{4, 5, 4}));
  // The forward direction of the last layer ends at the last step.
  EXPECT_EQ(output(0, 6, 1).item<float>(), state[0](2, 0, 1).item<float>());
}

TEST(Interpolate, TakesItsOptionsByName) {
  const Tensor x({1, 1, 2}, std::vector<float>{0, 4});
  const Tensor y = interpolate(x, {.size = {4}, .mode = "linear"});
  EXPECT_TRUE(std::ranges::equal(y.values<float>(), std::vector<float>{0, 1, 3, 4}));
}

TEST(Standardize, DifferentiatesItsStatisticsToo) {
  const auto score = [](const Tensor& value, const Tensor& center, const Tensor& factor) {
    return sum(sin(value) + center * center + 3 * factor);
  };
  const auto fused = [&](const Tensors& x) {
    const auto [value, center, factor] = ops::standardize(x[0], {1}, 0.5);
    return score(value, center, factor);
  };
  const auto spelled_out = [&](const Tensors& x) {
    const Tensor center = mean(x[0], 1, true);
    const Tensor factor = 1 / sqrt(mean(square(x[0] - center), 1, true) + 0.5);
    return score((x[0] - center) * factor, center, factor);
  };
  const Tensor x({2, 3}, std::vector<double>{1, -2, 4, 0.5, 3, 2});
  EXPECT_LT(max(abs(grad(fused)({x})[0] - grad(spelled_out)({x})[0])).item<double>(), 1e-12);
}

}  // namespace
}  // namespace plait::testing
