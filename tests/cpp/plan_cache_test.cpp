#include "backends/cpu/backend.h"
#include "graph/traversal.h"
#include "inspect/report.h"
#include "ops/core/core.h"
#include "plait/plait.h"
#include "support.h"

namespace plait::testing::plan_cache_test {
namespace {

using namespace ops;

const Expr rows = Expr::symbol(0, "rows");
const TensorType matrix{DType::Float32, {rows, 80}};

/// The CPU's backend, with a count of the graphs that went through its passes. Its identity is new,
/// so the cache starts without its plans.
class CountingBackend : public Backend {
 public:
  BackendPasses passes() const override {
    ++compilations;
    return cpu_->passes();
  }
  std::optional<Schedule> claims(const Composite& whole) const override {
    return cpu_->claims(whole);
  }
  std::string identity() const override { return identity_; }
  LoadedKernel load(const std::string& compiled) const override { return cpu_->load(compiled); }
  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override {
    return cpu_->schedule(request);
  }

  mutable int compilations = 0;

 private:
  const std::shared_ptr<const Backend> cpu_ = cpu::make_backend(cpu::host_target());
  const std::string identity_ = text("{} {}", std::random_device()(), std::random_device()());
};

class PlanCache : public ::testing::Test {
 protected:
  /// Gives a weight that a model may release, as one read from a file.
  static Tensor weight(uint64_t seed) {
    return constant(random_floats({80, 80}, seed), /*is_releasable=*/true);
  }

  std::unique_ptr<Executable> compile_graph(const Definition& definition) {
    const Assumptions assumptions(std::nullopt);
    backend->compilations = 0;
    return Pipeline(backend, 2).compile(trace({matrix}, definition), {});
  }

  Array result_of(const Executable& executable) const {
    return executable.run({&x, 1}, {5}, {})[0];
  }

  const std::shared_ptr<CountingBackend> backend = std::make_shared<CountingBackend>();
  const Array x = random_floats({5, 80}, 0);
};

TEST_F(PlanCache, GivesTheSamePlanWithoutAnyPass) {
  const Definition definition = [](const Tensors& given) {
    const Tensor inner = weight(1);
    const Round round = [&](const Tensor& /*number*/, const Tensors& state) {
      return Tensors{tanh(matmul(state[0], inner * 0.1)) + cast(argsort(state[0]), DType::Float32)};
    };
    return Tensors{sort(repeat_rounds(3, {matmul(given[0], weight(2))}, round)[0])};
  };
  const auto cold = compile_graph(definition);
  EXPECT_GT(backend->compilations, 1);
  const auto warm = compile_graph(definition);
  EXPECT_EQ(backend->compilations, 0);
  EXPECT_TRUE(agree(result_of(*warm), result_of(*cold), 0));
  EXPECT_EQ(describe(*warm, {5}, 2), describe(*cold, {5}, 2));
}

TEST_F(PlanCache, MissesIfOneElementOfAWeightDiffers) {
  // The largest element is folded, and ends up in a kernel's code.
  const auto scaled_by = [&](double last) {
    Array values = random_floats({80, 80}, 1);
    Scalar::from_real(last, DType::Float32).store(values.data(), values.size() - 1);
    return result_of(*compile_graph(
        [&](const Tensors& given) { return Tensors{given[0] * max(constant(values))}; }));
  };
  for (const double last : {8.0, 16.0, 8.0})
    EXPECT_EQ(scaled_by(last).at(0).real(), x.at(0).real() * last);
  EXPECT_EQ(backend->compilations, 0);
}

TEST_F(PlanCache, KeepsTheNamesOfNodesApart) {
  for (const std::string name : {"first", "second"}) {
    const auto executable = compile_graph([&](const Tensors& given) {
      const OriginScope origin(name);
      return Tensors{exp(given[0])};
    });
    EXPECT_EQ(executable->plan().steps[0].origins, std::vector{name});
  }
}

TEST_F(PlanCache, ReleasesWeightsThatALaterProgramGetsBackAndShares) {
  const auto product_by = [](const Tensor& right) -> Definition {
    return [=](const Tensors& given) { return Tensors{matmul(given[0], swapaxes(right, 0, 1))}; };
  };
  const Array expected = result_of(*compile_graph(product_by(weight(1))));
  const Tensor again = weight(1);
  const auto warm = compile_graph(product_by(again));
  EXPECT_EQ(backend->compilations, 0);
  EXPECT_EQ(as<Constant>(again)->weight->array.memory, nullptr);
  const auto later = compile_graph(product_by(again));
  EXPECT_TRUE(agree(result_of(*later), expected, 0));
  EXPECT_EQ(later->constants()[0].data(), warm->constants()[0].data());
  const auto plain = compile_graph(
      [&](const Tensors& given) { return Tensors{given[0] + narrow(again, 0, 3, 1)}; });
  EXPECT_EQ(result_of(*plain).at(1).real(),
            static_cast<float>(x.at(1).real() + random_floats({80, 80}, 1).at(3 * 80 + 1).real()));
}

}  // namespace
}  // namespace plait::testing::plan_cache_test
