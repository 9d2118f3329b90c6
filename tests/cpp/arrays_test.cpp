#include <gtest/gtest.h>

#include <thread>

#include "plait/plait.h"

// The array library as a C++ program uses it. The Python tests cover the operators themselves.

namespace {

using namespace plait;
using Floats = std::vector<float>;

Floats elements(const Tensor& tensor) {
  const std::span<const float> values = tensor.values<float>();
  return {values.begin(), values.end()};
}

TEST(Arrays, AreComputedOnDemand) {
  const Tensor x({2, 2}, Floats{1, 2, 3, 4});
  const Tensor y = sum(where(x > 1, x * 2 + 1, 0), 1);
  EXPECT_EQ(y.shape(), std::vector<int64_t>{2});
  EXPECT_EQ(to_string(y), "f32[2] {5, 16}");
  EXPECT_EQ(x(1, 0).item<float>(), 3);
  EXPECT_THROW(x + ones({3}), ArgumentError);
  EXPECT_THROW(x.item<float>(), ArgumentError);
}

TEST(Jit, KeepsChangingSizesSymbolic) {
  const Compiled halves = jit([](const Tensors& x) -> Tensors {
    return {sum(reshape(x[0], {2, x[0].size(0) / 2}), 1) / x[0].size(0)};
  });
  for (const int size : {2, 8, 34, 4}) {
    EXPECT_EQ(elements(halves({ones({size})})[0]), (Floats{0.5, 0.5}));
  }
  EXPECT_EQ(halves.compile_count(), 2);
}

TEST(Jit, ReadsAndUpdatesVariables) {
  const Variable weight(full({3}, 4.0));
  const Tensor target = arange(3.0);
  const Compiled step = jit([&](const Tensors& rate) -> Tensors {
    const auto [loss, gradients] =
        value_and_grad([&] { return sum(square(weight - target)); }, {weight});
    weight.assign(weight - rate[0] * gradients[0]);
    return {loss};
  });
  EXPECT_EQ(step({full({}, 0.25)})[0].item<float>(), 29);
  const Tensor earlier = weight.value();
  step({full({}, 0.5)});
  EXPECT_EQ(elements(earlier), (Floats{2, 2.5, 3}));
  EXPECT_EQ(elements(weight), (Floats{0, 1, 2}));
}

TEST(Arrays, CanBeSharedAndComputedBySeveralThreads) {
  const Tensor shared = arange(50'000) * 2;
  const Compiled total = jit([](const Tensors& x) { return Tensors{sum(x[0])}; });
  std::vector<std::jthread> threads(4);
  for (int64_t number = 0; std::jthread & thread : threads) {
    thread = std::jthread([&, added = number++] {
      for (const int64_t length : {50'000, 7, 30'000}) {
        const Tensor terms = index(shared, {Slice{.stop = length}}) + added;
        EXPECT_EQ(total({terms})[0].item<int64_t>(), length * (length - 1 + added));
      }
    });
  }
}

TEST(Jit, NeverShowsAHalfWrittenVariable) {
  const Variable state(zeros({100'000}));
  const Compiled step = jit([&](const Tensors&) {
    state.assign(state + 1);
    return Tensors();
  });
  const std::jthread writer([&] {
    for (int round = 0; round < 500; ++round) step({});
  });
  for (int round = 0; round < 500; ++round) {
    const Floats seen = elements(state);
    ASSERT_EQ(seen.front(), seen.back());
  }
}

TEST(Compute, DefinesADifferentiableOperator) {
  const auto distances = [](const Tensor& a, const Tensor& b) {
    const ReduceAxis k = reduce_axis(a.size(1));
    return compute({a.size(0), b.size(0)}, [&](const Tensor& i, const Tensor& j) {
      return sum(abs(a(i, k) - b(j, k)), k);
    });
  };
  const Tensor a({2, 2}, Floats{0, 0, 5, 1});
  const Tensor b({1, 2}, Floats{1, 2});
  EXPECT_EQ(elements(distances(a, b)), (Floats{3, 5}));
  EXPECT_EQ(elements(grad([&](const Tensors& x) { return sum(distances(x[0], b)); })({a})[0]),
            (Floats{-1, -1, 1, -1}));
  EXPECT_EQ(elements(compute({2}, [&](const Tensors& at) { return a(at[0], 1 - at[0]); })),
            (Floats{0, 5}));
  EXPECT_THROW(eval({compute({2}, [&](const Tensor& i) { return a(i + 1, 0); })}), ArgumentError);
}

TEST(Compute, CallsExternFunctions) {
  register_scalar_function(
      "cube", [](std::span<const double> x) { return x[0] * x[0] * x[0]; },
      [](const Tensors& x) { return Tensors{3 * x[0] * x[0]}; });
  const auto cubes = [](const Tensors& x) { return sum(call_scalar_function("cube", {x[0]})); };
  EXPECT_EQ(elements(grad(cubes)({arange(3.0)})[0]), (Floats{0, 3, 12}));

  const auto shape_rule = [](const Tensors& inputs, const Attributes&) {
    return std::vector<TensorSpec>{{DType::Float32, {inputs[0].size(0) + 1}}};
  };
  const auto append = [](const Tensors& inputs, const std::vector<OutputBuffer>& outputs,
                         const Attributes& attributes) {
    Floats all = elements(inputs[0]);
    all.push_back(static_cast<float>(std::get<double>(attributes.at("last"))));
    std::ranges::copy(std::as_bytes(std::span(all)), outputs[0].bytes.data());
  };
  register_function("append", {shape_rule, append});
  EXPECT_EQ(elements(call_function("append", {ones({2})}, {{"last", 7.0}})[0] + 1),
            (Floats{2, 2, 8}));
  EXPECT_THROW(call_function("missing", {ones({2})}), ArgumentError);
}

TEST(Compute, FailsOnlyTheCallersWhoseScalarFunctionThrew) {
  register_scalar_function("fussy", [](std::span<const double> x) {
    return x[0] < 0 ? throw std::domain_error("negative") : x[0];
  });
  const Compiled total =
      jit([](const Tensors& x) { return Tensors{sum(call_scalar_function("fussy", {x[0]}))}; });
  const Tensor good = ones({4096});
  const Tensor bad = arange(4096.0) - 1;
  const std::jthread other([&] {
    for (int round = 0; round < 500; ++round) ASSERT_THROW(total({bad}), std::domain_error);
  });
  for (int round = 0; round < 500; ++round) ASSERT_EQ(total({good})[0].item<float>(), 4096);
}

TEST(Transforms, NestWithControlFlow) {
  const TensorFunction eighth_power = [](const Tensors& x) {
    return while_loop([](const Tensors& value) { return value[0] < 100; },
                      [](const Tensors& value) { return Tensors{value[0] * value[0]}; }, x, 8);
  };
  const Tensor x({2}, Floats{2, 20});
  EXPECT_EQ(elements(vmap(grad([&](const Tensors& one) { return eighth_power(one)[0]; }))({x})[0]),
            (Floats{1024, 40}));
  EXPECT_EQ(elements(jvp(vmap(eighth_power), {x}, {ones({2})}).tangents[0]), (Floats{1024, 40}));
}

TEST(Debugging, ShowsValuesAndNans) {
  Floats seen;
  const Compiled function = jit([&](const Tensors& x) -> Tensors {
    inspect({x[0] + 1}, [&](const Tensors& values) { seen.push_back(values[0].item<float>()); });
    return {log(x[0])};
  });
  for (const double value : {1.0, 2.0}) function({full({}, value)});
  EXPECT_EQ(seen, (Floats{2, 3}));
  const NanCheck check;
  EXPECT_THROW(function({full({}, -1.0)}), Error);
}

}  // namespace
