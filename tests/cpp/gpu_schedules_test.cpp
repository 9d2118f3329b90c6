#include "backends/gpu/backend.h"
#include "backends/gpu/schedules.h"
#include "compiler/planner.h"
#include "gpu_support.h"
#include "graph/assumptions.h"
#include "ops/core/core.h"
#include "plait/plait.h"

// Each schedule, at sizes on both sides of the edges of its buckets, tiles and vectors.

namespace plait::testing {
namespace {

class GpuSchedules : public GpuTest {
 protected:
  static TensorType single(Shape shape) { return {DType::Float32, std::move(shape)}; }

  static kernel::Request first_request(const std::vector<TensorType>& types,
                                       const Definition& definition) {
    const Assumptions assumptions(Sizes{17, 19, 23});
    const Function graph =
        decompose(simplify(trace(types, definition)), [](const Composite&) { return false; });
    return draft_plan(fuse(simplify(graph))).requests.at(0);
  }

  std::string source_of(const std::vector<TensorType>& types, const Definition& definition) const {
    const std::string all =
        gpu::generate_kernel(first_request(types, definition), device(), device().target())
            ->identity();
    return all.substr(all.find("plait_stage0"));
  }

  const Expr m_ = Expr::symbol(0, "m");
  const Expr n_ = Expr::symbol(1, "n");
  const Expr k_ = Expr::symbol(2, "k");
};

Tensors scaled_sum(const Tensors& x) { return {x[0] * 2 + x[1]}; }
Tensors row_softmax(const Tensors& x) { return {softmax(x[0], -1)}; }
Tensors biased_product(const Tensors& x) { return {relu(matmul(x[0], x[1]) + x[2])}; }

TEST_P(GpuSchedules, Pointwise) {
  check_sizes({single({m_}), single({m_})}, scaled_sum, {{1}, {3}, {1024}, {1027}, {0}});
  check_sizes({single({m_, n_}), single({n_})}, scaled_sum, {{5, 67}, {300, 2}});
  check_sizes({{DType::Float16, {m_, 24}}, {DType::Float16, {24}}}, scaled_sum, {{101}}, 1e-3);
}

TEST_P(GpuSchedules, Transposes) {
  const auto transposed = [](const Tensors& x) { return Tensors{swapaxes(x[0], -1, -2) + 1}; };
  check_sizes({single({2, m_, n_})}, transposed, {{9, 33}, {1, 5}, {70, 8}});
  check_sizes({single({132, 11})}, transposed, {{}});
}

TEST_P(GpuSchedules, RowsByThreadWarpAndBlock) {
  check_sizes({single({m_, n_})}, row_softmax, {{9, 1}, {9, 33}, {3, 1024}, {3, 1025}, {2, 70001}});
  for (const int64_t length : {3, 17, 197, 768, 5000}) {
    check_sizes({single({m_, length})}, row_softmax, {{1}, {67}});
  }
}

TEST_P(GpuSchedules, ColumnsAndSeveralBlocks) {
  const auto moments = [](const Tensors& x) { return Tensors{mean(x[0], 0), max(x[0], 0)}; };
  check_sizes({single({m_, n_})}, moments, {{1, 1}, {67, 33}, {5000, 3}});
  check_sizes({single({m_, 5})}, moments, {{7}, {9001}});
  check_sizes({single({m_})}, moments, {{7}, {100003}});
}

TEST_P(GpuSchedules, ContractionsInEveryBucket) {
  const std::vector<TensorType> open{single({m_, k_}), single({k_, n_}), single({n_})};
  check_sizes(open, biased_product,
              {{1, 2, 1}, {67, 65, 17}, {130, 257, 33}, {3, 5, 1001}, {2, 3, 0}, {70, 130, 65537}},
              1e-4);
  check_sizes({single({2, m_, 36}), single({36, 132}), single({132})}, biased_product,
              {{1}, {150}});
  const auto transposed = [](const Tensors& x) {
    return Tensors{matmul(swapaxes(x[0], -1, -2), swapaxes(x[1], -1, -2))};
  };
  check_sizes({single({3, 20, 68}), single({3, 72, 20})}, transposed, {{}});
  for (const DType dtype : {DType::Float64, DType::BFloat16, DType::Int8}) {
    check_sizes({{dtype, {5, 300}}, {dtype, {300, 7}}, {dtype, {7}}}, biased_product, {{}}, 1e-2);
  }
}

TEST_P(GpuSchedules, Attention) {
  const auto causal = [](const Tensors& x) {
    return Tensors{scaled_dot_product_attention(x[0], x[1], x[2], std::nullopt, true)};
  };
  check_sizes({single({2, m_, 20}), single({2, n_, 20}), single({2, n_, k_})}, causal,
              {{1, 1, 1}, {16, 67, 5}, {17, 64, 65}, {130, 131, 8}, {3, 0, 2}});
  const auto masked = [](const Tensors& x) {
    return Tensors{scaled_dot_product_attention(x[0], x[1], x[2], x[3])};
  };
  check_sizes({single({1, 8}), single({n_, 8}), single({n_, 136}), single({1, n_})}, masked,
              {{0, 70}});
}

TEST_P(GpuSchedules, AttentionsBackward) {
  const auto slopes = [](const Tensors& x) {
    const auto loss = [](const Tensors& y) {
      return sum(square(scaled_dot_product_attention(y[0], y[1], y[2], std::nullopt, true)));
    };
    return grad(loss)(x);
  };
  check_sizes({single({2, m_, 12}), single({2, n_, 12}), single({2, n_, 70})}, slopes,
              {{1, 2}, {67, 130}, {130, 5}}, 1e-4);
}

TEST_P(GpuSchedules, Scans) {
  const auto both = [](const Tensors& x) {
    return Tensors{cumulative_sum(x[0], 0), cumulative_sum(x[0], 1)};
  };
  check_sizes({single({m_, n_})}, both, {{1, 1}, {3, 65}, {1, 9001}, {3000, 2}, {70, 200}});
}

TEST_P(GpuSchedules, Sorts) {
  const auto order = [](const Tensors& x) { return Tensors{argsort(x[0], -1, true)}; };
  for (const DType dtype : {DType::Float32, DType::Int8}) {
    check_sizes({{dtype, {m_, n_}}}, order, {{5, 1}, {5, 64}, {2, 65}, {3, 129}, {1, 1000}}, 0);
  }
}

TEST_P(GpuSchedules, ScattersHaveTheBitsOfTheCpu) {
  const auto add_rows = [](const Tensors& x) {
    const Tensor rows =
        broadcast_to(expand_dims(astype(x[2], DType::Int64) % 7, 1), shape_of(x[1]));
    return Tensors{scatter_into(
        x[0], x[1], {MapOp::Add, {0, identity_indices(shape_of(x[1]))[1]}, {0}}, {rows})};
  };
  check_sizes({single({7, n_}), single({m_, n_}), {DType::UInt8, {m_}}}, add_rows,
              {{1, 1}, {64, 5}, {1000, 33}, {0, 2}}, 0);
}

TEST_P(GpuSchedules, SymbolicSizesGetBucketsAndStaticOnesOneStage) {
  const auto stages = [&](auto schedule, const std::vector<TensorType>& types,
                          const Definition& definition) {
    return schedule(first_request(types, definition), device().target()).stages.size();
  };
  EXPECT_EQ(stages(gpu::schedule_rows, {single({m_, n_})}, row_softmax), 2U);
  EXPECT_EQ(stages(gpu::schedule_rows, {single({m_, 768})}, row_softmax), 1U);
  EXPECT_EQ(stages(gpu::schedule_contraction,
                   {single({m_, 768}), single({768, 768}), single({768})}, biased_product),
            4U);
  EXPECT_EQ(stages(gpu::schedule_contraction,
                   {single({4096, 768}), single({768, 768}), single({768})}, biased_product),
            1U);
}

TEST_P(GpuSchedules, MemoryMovesInVectorsAndIndicesHave32Bits) {
  const std::string source = source_of({single({m_, 768}), single({768})}, scaled_sum);
  EXPECT_NE(source.find(GetParam() == "cuda" ? "Vector<float, 4> run;" : "VECTOR(float, 4) run;"),
            std::string::npos)
      << source;
  EXPECT_NE(source.find("  i32 v"), std::string::npos) << source;
  EXPECT_EQ(source.find("  i64 v"), std::string::npos) << source;
  EXPECT_EQ(source.find("  u64 v"), std::string::npos) << source;
}

TEST_P(GpuSchedules, IndicesThatOutgrow32BitsGetAKernelOfTheirOwn) {
  const auto large_positions = [&](const Tensors& x) {
    const Expr& size = shape_of(x[0])[0];
    return Tensors{iota({size}, Expr::index(0, size) * size * size)};
  };
  check_sizes({single({m_})}, large_positions, {{5}, {2000}, {7}}, 0);
}

TEST_P(GpuSchedules, WhatTheDeviceLacksRunsOnTheCpuEvenInAWindow) {
  std::vector<std::string> warnings;
  set_warning_handler([&](const std::string& message) { warnings.push_back(message); });
  gpu::Target target = device().target();
  target.has_float64 = false;
  const auto joined_halves = [](const Tensors& x) {
    return Tensors{
        concat({exp(x[0]), astype(sin(astype(x[0], DType::Float64)), DType::Float32), -x[0]}, 1)};
  };
  const std::vector<TensorType> types{single({40, 50})};
  CompiledFunction function = compile_for(target, types, joined_halves);
  const std::vector<Array> inputs{random_floats({40, 50}, 1)};
  expect_matches(function, inputs, compile(types, joined_halves)(inputs), 1e-6);
  set_warning_handler(nullptr);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_NE(warnings[0].find("float64"), std::string::npos) << warnings[0];
  const Plan plan = function.prepare_call(inputs).executable->plan();
  EXPECT_EQ(
      std::ranges::count_if(plan.steps, [](const Step& step) { return !step.fallback.empty(); }),
      1);
  EXPECT_EQ(plan.steps.back().launch.kernel, "concat");
}

INSTANTIATE_TEST_SUITE_P(On, GpuSchedules, gpu_kinds(), kind_name);

}  // namespace
}  // namespace plait::testing
