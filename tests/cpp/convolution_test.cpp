#include "plait/convolution.h"

#include "autodiff/reverse.h"
#include "base/text.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "plait/activations.h"
#include "plait/layers.h"
#include "plait/variable.h"
#include "support.h"

namespace plait::testing::convolution_test {
namespace {

using namespace ops;

const Expr batch = Expr::symbol(0, "batch");
const Expr height = Expr::symbol(1, "height");
const Expr width = Expr::symbol(2, "width");

TensorType images(int64_t channels) { return {DType::Float32, {batch, channels, height, width}}; }
int64_t channels_of(const Tensor& x) { return shape_of(x)[1].offset(); }

Tensor layer(const Tensor& x, int64_t outputs, int64_t side, ConvOptions options = {}) {
  const Sizes sizes{outputs, channels_of(x) / options.groups, side, side};
  if (options.padding.before == PerAxis{0}) options.padding = {{side / 2 * options.dilation[0]}};
  const Tensor filters =
      constant(random_floats(sizes, outputs)) / std::sqrt(sizes[1] * side * side);
  return conv2d(x, filters, constant(random_floats({outputs}, side)), options);
}

Tensor depthwise(const Tensor& x, ConvOptions options = {}) {
  options.groups = channels_of(x);
  return layer(x, channels_of(x), 3, options);
}

/// A network of random layers, among them the kinds that lie between convolutions.
class RandomNetwork {
 public:
  explicit RandomNetwork(uint64_t seed) : random_(seed) {}

  Tensors operator()(const Tensors& inputs) {
    Tensors values{layer(inputs[0], channels(), pick({1, 3}))};
    for (int64_t layers = pick({2, 3, 4}); layers > 0; --layers)
      values.push_back(step(values.back()));
    return {values.back(), values[random_() % values.size()]};
  }

 private:
  int64_t pick(const Sizes& choices) { return choices[random_() % choices.size()]; }
  int64_t channels() { return pick({1, 4, 8, 12, 16, 18}); }

  Tensor step(const Tensor& x) {
    const int64_t groups = channels_of(x) % 2 == 0 ? pick({1, 2}) : 1;
    const int64_t outputs = channels() * groups;
    const int64_t side = pick({1, 3});
    const PerAxis stride{pick({1, 2})};
    const PerAxis dilation{pick({1, 1, 2})};
    switch (random_() % 10) {
      case 0:
        return relu(
            layer(x, outputs, side, {.stride = stride, .dilation = dilation, .groups = groups}));
      case 1:
        return layer(
            depthwise(relu(layer(x, 24, 1)), {.stride = stride, .padding = {{pick({1, 3})}}}), 8,
            1);
      case 2: return x + layer(x, channels_of(x), side);
      case 3: return max_pool2d(x, {3}, {.stride = stride, .padding = {{1}}});
      case 4:
        return avg_pool2d(depthwise(x, {.dilation = dilation}), {3},
                          {.stride = {1}, .padding = {{1}}, .count_include_pad = false});
      case 5:
        return layer(concat({layer(x, outputs, 1), x, concat({tanh(layer(x, 8, side)), x}, 1)}, 1),
                     8, side);
      case 6: return x * sigmoid(layer(mean_over(x, {2, 3}), channels_of(x), 1));
      case 7: return softmax(x, pick({1, 3})) - mean_over(x, {0, 2, 3});
      case 8: return take(x, flip(positions({shape_of(x)[2]}, 0), {0}) - 1, 2);
      default: {
        const Tensor filters = constant(random_floats({channels_of(x), 4, side + 1, 2}, 1)) * 0.3;
        return conv_transpose2d(x, filters, {}, {.stride = stride, .groups = groups});
      }
    }
  }

  std::mt19937_64 random_;
};

class RandomNetworks : public ::testing::TestWithParam<int> {};

TEST_P(RandomNetworks, AgreeWithTheReferenceBackend) {
  for (int seed = GetParam(); seed < (is_exhaustive() ? 300 : 30); seed += 2) {
    SCOPED_TRACE(text("seed {}", seed));
    const Sizes sizes{1 + seed % 2, 3, 5 + seed % 4, 7};
    const std::vector<TensorType> types{seed % 4 < 2 ? images(3)
                                                     : TensorType{DType::Float32, to_shape(sizes)}};
    const Definition forward = [seed](const Tensors& x) { return RandomNetwork(seed)(x); };
    const Definition definition = [&](const Tensors& x) {
      if (seed % 5 != 0) return forward(x);
      const Tape tape(trace(types, forward), x, {true});
      return tape.pull_back(tape.outputs());
    };
    CompiledFunction function =
        compile(types, definition, with_tiny_caches(emulated_targets()[seed % 3]), 3);
    expect_matches_reference(function, types, definition, {random_floats(sizes, seed)}, 1e-4);
  }
}

INSTANTIATE_TEST_SUITE_P(Shard, RandomNetworks, ::testing::Range(0, 2));

std::string schedules_of(const TensorType& type,
                         const std::function<Tensor(const Tensor&)>& network) {
  return schedules_in(
      plan_of({type}, [&](const Tensors& x) { return Tensors{mean_over(network(x[0]), {2, 3})}; }));
}

TEST(Convolution, KeepsItsChannelsLastWithNoCopyBetweenLayers) {
  EXPECT_EQ(
      schedules_of(images(3),
                   [](const Tensor& x) {
                     const Tensor stem = max_pool2d(relu(layer(x, 16, 7, {.stride = {2}})), {3},
                                                    {.stride = {2}, .padding = {{1}}});
                     return relu(layer(relu(layer(stem, 16, 3, {.dilation = {2}})), 16, 1) + stem);
                   }),
      "rows contraction rows contraction contraction rows");
}

TEST(Convolution, PacksLargeWeightsThatAreInputsWithoutATransposedCopy) {
  const Definition definition = [](const Tensors& x) {
    return Tensors{moveaxis(conv2d(moveaxis(x[0], -1, 1), x[1], {}, {.stride = {2}}), 1, -1)};
  };
  for (const int64_t taps : {1, 2}) {
    const std::vector<TensorType> types{{DType::Float32, {1, 4, 4, 256}},
                                        {DType::Float32, {260, 256, taps, taps}}};
    EXPECT_EQ(schedules_in(plan_of(types, definition)),
              taps == 1 ? "contraction" : "rows contraction");
    check_on_every_target(types, definition, {Sizes()});
  }
}

TEST(Convolution, TakesABatchNormIntoItsEpilogue) {
  const auto parameter = [](int seed) { return abs(constant(random_floats({16}, seed))); };
  EXPECT_EQ(schedules_of(images(16),
                         [&](const Tensor& x) {
                           return relu(batch_norm(
                               layer(x, 16, 1), Variable(constant(random_floats({16}, 1))),
                               Variable(parameter(2)), parameter(3), parameter(4)));
                         }),
            "rows contraction rows");
}

TEST(Convolution, WritesItsBranchesIntoTheirConcatenation) {
  EXPECT_EQ(schedules_of(images(16),
                         [](const Tensor& x) {
                           return layer(concat({relu(layer(x, 16, 1)), relu(layer(x, 24, 5))}, 1),
                                        8, 1);
                         }),
            "rows contraction contraction concat contraction rows");
}

TEST(Winograd, IsChosenWhereThereAreEnoughChannels) {
  const auto has_mix = [](int64_t channels) {
    const Plan plan = plan_of({images(channels)},
                              [&](const Tensors& x) { return Tensors{layer(x[0], channels, 3)}; });
    return std::ranges::any_of(plan.steps, [](const Step& step) {
      return step.operations.starts_with("winograd_transform");
    });
  };
  EXPECT_FALSE(has_mix(8));
  EXPECT_TRUE(has_mix(32));
}

TEST(Winograd, CoversPartialTilesWithAnEpilogue) {
  const Definition definition = [](const Tensors& x) {
    return Tensors{max_over(relu(layer(x[0], 35, 3, {.padding = {{2, 0}, {0, 2}}}) + x[0]), {1})};
  };
  check_on_every_target({images(35)}, definition, {{0, 3, 3}, {1, 1, 1}, {1, 5, 6}});
}

TEST(Winograd, KeepsANaNToItsWindowOnEveryTarget) {
  const std::vector<TensorType> types{images(35)};
  const Definition definition = [](const Tensors& x) { return Tensors{layer(x[0], 35, 3)}; };
  const Array image = random_floats({1, 35, 5, 6}, 1);
  Scalar::from_real(std::nan(""), image.dtype).store(image.data(), 7);
  for (const cpu::Target& target : emulated_targets()) {
    CompiledFunction function = compile(types, definition, target);
    expect_matches_reference(function, types, definition, {image}, 1e-5);
  }
}

TEST(Winograd, TakesOpenSizesThatOnlyGuardsShowToBePositive) {
  const Tensor filters = constant(random_floats({32, 32, 3, 3}, 1)) * 0.05;
  const Tensor spreading = constant(random_floats({32, 32, 2, 2}, 2)) * 0.1;
  const Definition definition = [&](const Tensors& x) {
    const Tensor up = conv_transpose2d(conv2d(x[0], filters), spreading, {}, {.stride = {2}});
    return Tensors{conv2d(up, filters)};
  };
  CompiledFunction function = compile({images(32)}, definition);
  EXPECT_NE(function.compile_ahead(), nullptr);
  expect_matches_reference(function, {images(32)}, definition, {random_floats({1, 32, 4, 5}, 3)},
                           1e-5);
  EXPECT_EQ(function.compile_count(), 1);
}

TEST(RowTiles, KeepOnlyAPartOfWhatLiesBetweenTwoContractions) {
  const Tensor widening = constant(random_floats({8, 64}, 1));
  const Tensor narrowing = constant(random_floats({64, 8}, 2));
  const std::vector<TensorType> types{{DType::Float32, {batch, height, 8}}};
  const Definition definition = [&](const Tensors& x) {
    return Tensors{matmul(gelu(matmul(x[0], widening)), narrowing) + x[0]};
  };
  check_on_every_target(types, definition, {{0, 5}, {1, 1}, {3, 67}});
  const Plan plan = plan_of(types, definition);
  EXPECT_LT(place(plan, {100, 10000}, 2).temporary_bytes, int64_t{100} * 10000 * 64 * 4 / 2);
}

TEST(RowTiles, ReachTheNeighboursThatADepthwiseConvolutionReads) {
  for (const ConvOptions& options :
       {ConvOptions{}, ConvOptions{.stride = {2}}, ConvOptions{.padding = {{4}}}}) {
    const Definition definition = [&](const Tensors& x) {
      return Tensors{layer(relu(depthwise(relu(layer(x[0], 24, 1)), options)), 8, 1)};
    };
    check_on_every_target({images(8)}, definition, {{2, 13, 11}});
    const Plan plan = plan_of({images(8)}, definition);
    ASSERT_EQ(plan.tiled.size(), 1U);
    EXPECT_EQ(plan.tiled[0].reaches.size(), 2U);
  }
}

}  // namespace
}  // namespace plait::testing::convolution_test
