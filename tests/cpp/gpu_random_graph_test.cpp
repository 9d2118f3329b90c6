#include "backends/reference/backend.h"
#include "base/text.h"
#include "gpu_support.h"
#include "random_graph.h"

namespace plait::testing {
namespace {

class GpuRandomGraphs : public GpuTest {
 protected:
  void check_graph(uint64_t seed) const {
    const std::vector<TensorType> types = random_input_types(seed);
    const Definition definition = [seed](const Tensors& inputs) {
      return build_random_graph(seed, inputs);
    };
    CompiledFunction function =
        compile_for(seed % 2 == 0 ? small_target() : device().target(), types, definition);
    CompiledFunction oracle(
        signature_of(types), [&](Tracer& tracer) { return definition(tracer.inputs()); },
        reference::make_backend(), 1);
    for (const Sizes& symbols : std::vector<Sizes>{{17, 3}, {1, 19}, {0, 2}, {16, 1}, {5, 0}}) {
      SCOPED_TRACE(text("seed {}, sizes {}", seed, join(symbols)));
      const std::vector<Array> inputs = map_each(types, [&](const TensorType& type) {
        return random_array(type, symbols, /*with_nan=*/symbols[0] >= 16, seed);
      });
      try {
        expect_matches(function, inputs, oracle(inputs), 1e-4, seed % 8 == 0 ? 1 : 0);
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }

  /// PLAIT_TEST_SEED picks one graph, to look at under PLAIT_DUMP.
  void check_shard(int shard) const {
    constexpr int shards = 4;
    if (const char* seed = std::getenv("PLAIT_TEST_SEED")) return check_graph(std::stoull(seed));
    const int graphs = is_exhaustive() ? 160 : 16;
    for (int n = shard; n < graphs; n += shards) check_graph(sample_start(graphs, 160) + n);
  }
};

TEST_P(GpuRandomGraphs, AgreeWithTheReferenceBackend0) { check_shard(0); }
TEST_P(GpuRandomGraphs, AgreeWithTheReferenceBackend1) { check_shard(1); }
TEST_P(GpuRandomGraphs, AgreeWithTheReferenceBackend2) { check_shard(2); }
TEST_P(GpuRandomGraphs, AgreeWithTheReferenceBackend3) { check_shard(3); }

INSTANTIATE_TEST_SUITE_P(On, GpuRandomGraphs, gpu_kinds(), kind_name);

}  // namespace
}  // namespace plait::testing
