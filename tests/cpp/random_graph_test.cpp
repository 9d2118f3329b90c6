#include "random_graph.h"

#include "backends/cpu/backend.h"
#include "base/text.h"
#include "compiler/planner.h"
#include "ops/nn/windows.h"
#include "passes/passes.h"
#include "support.h"

namespace plait::testing {
namespace {

constexpr int shards = 4;

void check_graph(uint64_t seed) {
  const std::vector<TensorType> types = random_input_types(seed);
  const Definition definition = [seed](const Tensors& inputs) {
    return build_random_graph(seed, inputs);
  };
  CompiledFunction function = compile(types, definition, emulated_targets()[seed % 3]);
  std::vector<Sizes> cases{{17, 3}, {1, 19}, {0, 2}, {16, 1}, {5, 0}};
  std::rotate(cases.begin(), cases.begin() + static_cast<int>(seed % cases.size()), cases.end());
  for (const Sizes& symbols : cases) {
    SCOPED_TRACE(text("seed {}, sizes {}", seed, join(symbols)));
    const std::vector<Array> inputs = map_each(types, [&](const TensorType& type) {
      return random_array(type, symbols, /*with_nan=*/symbols[0] >= 16, seed);
    });
    try {
      expect_matches_reference(function, types, definition, inputs, 1e-4);
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

class RandomGraphs : public ::testing::TestWithParam<int> {};

/// PLAIT_TEST_SEED picks one graph, to look at under PLAIT_DUMP. PLAIT_TEST_GRAPHS gives a count.
TEST_P(RandomGraphs, AgreeWithTheReferenceBackend) {
  if (const char* seed = std::getenv("PLAIT_TEST_SEED")) return check_graph(std::stoull(seed));
  const char* asked = std::getenv("PLAIT_TEST_GRAPHS");
  const int graphs = asked != nullptr ? std::stoi(asked) : is_exhaustive() ? 4000 : 200;
  const int first = sample_start(graphs, 4000);
  for (int n = GetParam(); n < graphs; n += shards) check_graph(first + n);
}

TEST(RandomGraph, WhoseWideLoadIsHalfMaskedOffStaysInItsArray) { check_graph(4177); }

/// The passes run once the guards are complete, so they may ask nothing that takes a new one.
TEST_P(RandomGraphs, WithImagesOfOpenSizesNeedNoExample) {
  const auto backend = cpu::make_backend(emulated_targets()[GetParam() % 3]);
  for (int seed = GetParam(); seed < (is_exhaustive() ? 40'000 : 2000); seed += shards) {
    if (!has_images(seed)) continue;
    const Function traced = [&] {
      const Assumptions assumptions(std::nullopt);
      return trace(random_input_types(seed),
                   [&](const Tensors& inputs) { return build_random_graph(seed, inputs); });
    }();
    const Function convolutions = decompose(
        traced, [](const Composite& whole) { return whole.name == ops::convolution_name; });
    const Claims claims = std::bind_front(&Backend::claims, backend);
    const auto is_claimed = [&](const Composite& whole) { return claims(whole).has_value(); };
    const auto run_passes = [&] {
      fuse(decompose(with_packed_weights(*backend, simplify(convolutions)), is_claimed), claims);
    };
    EXPECT_NO_THROW(run_passes()) << seed;
  }
}

/// LLVM aborts on what it cannot select instructions for, and each processor has its own gaps.
TEST_P(RandomGraphs, CompileForOtherProcessors) {
  const auto backend = cpu::make_backend(foreign_targets()[GetParam() % 3]);
  const Claims claims = std::bind_front(&Backend::claims, backend);
  const auto is_claimed = [&](const Composite& whole) { return claims(whole).has_value(); };
  for (int seed = GetParam(); seed < (is_exhaustive() ? 600 : 60); seed += shards) {
    const Assumptions assumptions(Sizes{17, 19});
    const Function traced = trace(random_input_types(seed), [&](const Tensors& inputs) {
      return build_random_graph(seed, inputs);
    });
    const Function fused =
        fuse(simplify(decompose(recognise(simplify(traced)), is_claimed)), claims);
    for (const kernel::Request& request : draft_plan(fused).requests) {
      if (request.group.schedule == Schedule::Sort) continue;  // It is part of the library.
      EXPECT_TRUE(backend->schedule(request)->compile(nullptr).starts_with("\177ELF")) << seed;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Shard, RandomGraphs, ::testing::Range(0, shards));

}  // namespace
}  // namespace plait::testing
