#include "autodiff/reverse.h"
#include "base/text.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"
#include "passes/passes.h"
#include "plait/activations.h"
#include "support.h"

namespace plait::testing::fusion_test {
namespace {

using namespace ops;

const Expr length = Expr::symbol(0, "length");
const TensorType states{DType::Float32, {2, length, 48}};

Tensor weights(const Sizes& sizes, int seed = 0) {
  return constant(random_floats(sizes, seed)) * 0.2;
}
Tensor linear(const Tensor& x, int64_t width, int seed) {
  return matmul(x, weights({shape_of(x).back().offset(), width}, seed)) + weights({width}, seed);
}

/// The schedule of each kernel that `function` of the states compiles to. Also checks its result.
std::string schedules_of(const Definition& function) {
  CompiledFunction compiled = compile({states}, function);
  const std::vector<Array> inputs{random_floats({2, 19, 48}, 1)};
  expect_matches_reference(compiled, {states}, function, inputs, 1e-5);
  return schedules_in(compiled.prepare_call(inputs).executable->plan());
}

std::string schedules_of_one(const std::function<Tensor(const Tensor&)>& function) {
  return schedules_of([&](const Tensors& inputs) { return Tensors{function(inputs[0])}; });
}

Tensor spelled_softmax(const Tensor& x) {
  const Tensor shares = exp(x - max_over(x, {-1}));
  return shares / sum_over(shares, {-1});
}

Tensor heads(const Tensor& x, int seed) {
  return swapaxes(reshape(linear(x, 48, seed), {2, length, 3, 16}), 1, 2);
}

TEST(Fusion, LayerNormIsOneKernel) {
  EXPECT_EQ(schedules_of_one(
                [](const Tensor& x) { return standardize(x, {-1}, 1e-5).value * weights({48}); }),
            "rows");
  EXPECT_EQ(schedules_of_one([](const Tensor& x) { return standardize(x, {1}, 1e-5).value; }),
            "rows");
  EXPECT_EQ(schedules_of_one([](const Tensor& x) {
              const Tensor centered = x - expand_dims(squeeze(mean_over(x, {-1}), {-1}), {-1});
              return (x - mean_over(x, {-1})) /
                     sqrt(mean_over(power(centered, scalar_like(x, 2)), {-1}) + 1e-5);
            }),
            "rows");
}

TEST(Fusion, SoftmaxIsOneKernel) {
  EXPECT_EQ(schedules_of_one([](const Tensor& x) { return softmax(x * 0.5 + weights({48}), -1); }),
            "rows");
  EXPECT_EQ(schedules_of_one([](const Tensor& x) { return softmax(x, 1); }), "rows");
  EXPECT_EQ(schedules_of_one(spelled_softmax), "rows");
  EXPECT_EQ(schedules_of_one([](const Tensor& x) { return exp(x) / sum_over(exp(x), {-1}); }),
            "rows");
}

TEST(Fusion, MatmulBiasAndGeluAreOneKernel) {
  EXPECT_EQ(schedules_of_one([](const Tensor& x) { return gelu(linear(x, 67, 1)); }),
            "contraction");
  EXPECT_EQ(schedules_of_one([](const Tensor& x) {
              return gelu(reshape(linear(reshape(x, {-1, 48}), 48, 1), shape_of(x)), "tanh") + x;
            }),
            "contraction");
}

TEST(Fusion, AGatedUnitKeepsItsEpilogues) {
  EXPECT_EQ(schedules_of_one(
                [](const Tensor& x) { return sigmoid(linear(x, 32, 1)) * linear(x, 32, 2); }),
            "contraction contraction");
}

TEST(Fusion, AttentionIsOneKernelBetweenMergedProjectionsAndNoCopy) {
  for (const bool is_spelled_out : {false, true}) {
    EXPECT_EQ(
        schedules_of_one([&](const Tensor& x) {
          const Tensor scores = matmul(heads(x, 1) * 0.5, swapaxes(heads(x, 2), 2, 3) * 0.5);
          const Tensor shares = is_spelled_out ? spelled_softmax(scores) : softmax(scores, -1);
          return linear(reshape(swapaxes(matmul(shares, heads(x, 3)), 1, 2), shape_of(x)), 48, 4);
        }),
        "contraction attention contraction");
  }
}

TEST(Fusion, AttentionIsFoundThroughReshapesOfItsBatchAxes) {
  EXPECT_EQ(schedules_of_one([](const Tensor& x) {
              const auto flat = [&](int seed) { return reshape(heads(x, seed), {6, length, 16}); };
              const Tensor scores =
                  reshape(matmul(flat(1), swapaxes(flat(2), 1, 2)), {2, 3, length, length});
              return matmul(reshape(softmax(scores + weights({3, 1, 1}), -1), {6, length, length}),
                            flat(3));
            }),
            "contraction attention");
}

TEST(Fusion, OneKernelMayStoreSeveralResults) {
  EXPECT_EQ(schedules_of([](const Tensors& inputs) {
              const Tensor sum = inputs[0] + weights({48});
              return Tensors{sum, standardize(sum, {-1}, 1e-5).value};
            }),
            "rows");
}

TEST(Fusion, ACostlyValueThatIsReadManyTimesIsStored) {
  EXPECT_EQ(schedules_of_one([](const Tensor& x) { return x * exp(narrow(x, 1, 0, 1)); }),
            "rows rows");
}

/// The function's value, and the cotangent of the states given itself as that of the value.
Definition with_backward(const std::function<Tensor(const Tensor&)>& function) {
  return [=](const Tensors& inputs) {
    const Tape tape(trace({states}, [&](const Tensors& x) { return Tensors{function(x[0])}; }),
                    inputs, {true});
    return joined(tape.outputs(), tape.pull_back(tape.outputs()));
  };
}

TEST(Fusion, AnEpilogueStoresWhatTheBackwardNeeds) {
  EXPECT_EQ(schedules_of(with_backward(
                [](const Tensor& x) { return linear(gelu(linear(x, 67, 1)), 48, 2); })),
            "contraction contraction contraction contraction");
}

TEST(Fusion, ALayerNormStoresItsStatisticsOnTheWay) {
  EXPECT_EQ(schedules_of(with_backward(
                [](const Tensor& x) { return linear(standardize(x, {-1}, 1e-5).value, 48, 2); })),
            "rows contraction contraction rows");
}

TEST(Fusion, AnUpdateWithSeveralResultsJoinsItsTransposedGradient) {
  EXPECT_EQ(schedules_of([](const Tensors& inputs) {
              const Tensor x = reshape(inputs[0], {-1, 48});
              const Tensor gradient =
                  swapaxes(matmul(swapaxes(x, 0, 1), narrow(x, 1, 0, 20)), 0, 1);
              const Tensor mean = weights({20, 48}, 1) + gradient * 0.1;
              const Tensor square = abs(weights({20, 48}, 2)) + gradient * gradient;
              return Tensors{mean, square, weights({20, 48}, 3) - mean / sqrt(square)};
            }),
            "contraction");
}

TEST(Fusion, AValueOverAWholeDomainIsNotStored) {
  const Definition definition = [](const Tensors& inputs) {
    const Tensor distance = exp(expand_dims(inputs[0], {2}) - weights({5, 48}));
    return Tensors{sum_over(distance, {3}), sum_over(distance, {2})};
  };
  EXPECT_EQ(schedules_of(definition), "rows rows");
  const Function fused = fuse(simplify(trace({states}, definition)));
  for (const Node* node : topological_order(fused.outputs)) {
    for (const TensorType& type : node->types) EXPECT_NE(type.shape, (Shape{2, length, 5, 48}));
  }
}

TEST(Fusion, ASumOfProductsBecomesAContraction) {
  EXPECT_EQ(schedules_of_one([](const Tensor& x) {
              return relu(sum_over(expand_dims(x, {3}) * weights({48, 19}), {2}));
            }),
            "contraction");
  EXPECT_EQ(schedules_of_one([](const Tensor& x) {
              return sum_over(expand_dims(x, {3}) * expand_dims(x, {2}), {0, 1});
            }),
            "contraction");
}

TEST(Graph, DepthOverflowsNoStack) {
  const Function deep = trace({states}, [](const Tensors& inputs) {
    Tensor x = inputs[0];
    for (int n = 0; n < 200'000; ++n) x = map(MapOp::Negate, {x}, x.dtype());
    return Tensors{x};
  });
  // A kernel takes at most 400 nodes.
  EXPECT_GE(topological_order(fuse(simplify(deep)).outputs).size(), 500U);
}

}  // namespace
}  // namespace plait::testing::fusion_test
