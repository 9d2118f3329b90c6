#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <latch>
#include <thread>

#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"
#include "plait/threads.h"
#include "runtime/memory/memory_planning.h"
#include "runtime/threads/thread_pool.h"
#include "support.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace plait::testing::runtime_test {
namespace {

using namespace ops;

const Expr rows = Expr::symbol(0, "rows");
const std::vector<TensorType> matrix{{DType::Float32, {rows, 96}}};

TEST(ThreadPool, RunsEachTaskOnceForEachOfSeveralCallers) {
  const auto call_often = [] {
    for (int tasks = 0; tasks < 500; ++tasks) {
      std::vector<int> runs(tasks);
      parallel_for(tasks, 1 + tasks % 3, 1 + tasks % 5,
                   [&](int64_t begin, int64_t end, int thread) {
                     EXPECT_LE(thread, tasks % 5);
                     for (int64_t task = begin; task < end; ++task) ++runs[task];
                   });
      EXPECT_EQ(runs, std::vector<int>(tasks, 1));
    }
  };
  const std::array callers{std::jthread(call_often), std::jthread(call_often),
                           std::jthread(call_often)};
}

TEST(ThreadPool, RunsEachTaskOnceOnSeveralGroupsOfThreads) {
  for (const int threads : {27, 9, 16, 2, 27}) {
    std::vector<int> runs(1000);
    parallel_for(count(runs), 3, threads, [&](int64_t begin, int64_t end, int thread) {
      EXPECT_LT(thread, threads);
      for (int64_t task = begin; task < end; ++task) ++runs[task];
    });
    EXPECT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(ThreadPool, GivesAWorkerToEachOfTwoCallersAtOnce) {
  // No task ends until all four have begun, which takes two threads for each caller.
  std::latch all_begun(4);
  const auto call = [&] {
    parallel_for(2, 1, 8, [&](int64_t begin, int64_t end, int /*thread*/) {
      EXPECT_EQ(end - begin, 1);
      all_begun.count_down(end - begin);
      all_begun.wait();
    });
  };
  const std::array callers{std::jthread(call), std::jthread(call)};
}

TEST(ThreadPool, AChildThatForksInAJobDoesNotWaitForTheParentsWorkers) {
  std::latch both_begun(2);
  std::latch has_forked(1);
  const auto task = [&](int64_t /*begin*/, int64_t /*end*/, int thread) {
    both_begun.arrive_and_wait();
    if (thread > 0) has_forked.wait();
  };
  pid_t child = -1;
  parallel_for(2, 1, 8, task, [&] {
    if (child >= 0) return;
    child = fork();
    has_forked.count_down();
  });
  if (child == 0) _exit(0);
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(ThreadPool, PassesOnAFailureAndStaysUsable) {
  EXPECT_THROW(parallel_for(100, 1, 4, [](int64_t, int64_t, int) { throw Error("failed"); }),
               Error);
  std::atomic<int64_t> done = 0;
  parallel_for(100, 1, 4, [&](int64_t begin, int64_t end, int) { done += end - begin; });
  EXPECT_EQ(done, 100);
}

TEST(ThreadTeam, OfAnySizeTakesThePlaceOfThePool) {
  for (const int members : {0, 1, 3, 6}) {
    int calls = 0;
    const ThreadTeamScope scope([&](const std::function<void(int)>& member) {
      ++calls;
      std::vector<std::jthread> threads(members);
      for (int number = 0; number < members; ++number)
        threads[number] = std::jthread(member, number);
    });
    std::vector<int> runs(100);
    parallel_for(100, 1, 4, [&](int64_t begin, int64_t end, int thread) {
      EXPECT_LT(thread, 4);
      for (int64_t task = begin; task < end; ++task) ++runs[task];
    });
    EXPECT_EQ(runs, std::vector<int>(100, 1));
    EXPECT_THROW(parallel_for(9, 1, 2, [](int64_t, int64_t, int) { throw Error("failed"); }),
                 Error);
    EXPECT_EQ(calls, 2);
  }
}

TEST(Outputs, KeepTheirMemoryForTheNextCallHoweverLarge) {
  CompiledFunction function = compile({{DType::Float32, {}}}, [](const Tensors& x) {
    return Tensors{broadcast_to(x[0], {CachingAllocator::shared_capacity / 2})};
  });
  const std::array inputs{random_floats({}, 0)};
  function(inputs);
  const std::byte* address = function(inputs)[0].data();
  const Memory in_the_way = allocate(2 * CachingAllocator::shared_capacity);
  EXPECT_EQ(function(inputs)[0].data(), address);
}

TEST(Prepare, SharesPackedWeightsWhileSomeProgramHasThem) {
  const Tensor weights = constant(random_floats({96, 64}, 0));
  const std::array inputs{random_floats({5, 96}, 1)};
  int prepare_plans = 0;
  const auto prepared = [&] {
    const Function graph =
        trace(matrix, [&](const Tensors& x) { return Tensors{matmul(x[0], exp(weights))}; });
    const auto run_work = [](const Folding& folding) { return run_folding(folding, 1, nullptr); };
    const auto compile_work = [&](const Function& work) {
      ++prepare_plans;
      return Pipeline(DeviceChoice{"cpu"}, 1).compile(work, {}, {.folds_constants = false});
    };
    return Pipeline(DeviceChoice{"cpu"}, 1)
        .compile(fold_constants(graph, {compile_work, run_work}, nullptr), {},
                 {.folds_constants = false});
  };
  auto first = prepared();
  EXPECT_TRUE(agree(prepared()->run(inputs, {5}, {})[0], first->run(inputs, {5}, {})[0], 0));
  EXPECT_EQ(prepare_plans, 1);
  first.reset();
  prepared();
  EXPECT_EQ(prepare_plans, 2);
}

TEST(Arena, HoldsOnlyWhatIsLive) {
  const Tensor weights = constant(random_floats({96, 96}, 0));
  CompiledFunction chain = compile(matrix, [&](Tensors x) {
    for (int layer = 0; layer < 20; ++layer) x[0] = matmul(x[0], weights);
    return x;
  });
  EXPECT_EQ(place(chain.compile_ahead()->plan(), Sizes{10}, 1).temporary_bytes, 2 * 10 * 96 * 4);
}

void set_flush_to_zero(bool is_on) {
#if defined(__x86_64__)
  _mm_setcsr(is_on ? _mm_getcsr() | 0x8040U : _mm_getcsr() & ~0x8040U);
#else
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(is_on ? control | 1U << 24 : control & ~uint64_t{1U << 24}));
#endif
}

bool flushes_to_zero() {
  const volatile float smallest = std::numeric_limits<float>::min();
  return smallest / 2 == 0;
}

TEST(Results, HaveTheSameBitsAtAnyThreadCountAndInAnyFloatMode) {
  const Tensor weights = constant(random_floats({96, 96}, 0));
  const Definition definition = [&](const Tensors& x) {
    const Tensor states = standardize(matmul(x[0], weights), {-1}, 1e-5).value;
    const Tensor mixed = matmul(softmax(matmul(states, swapaxes(x[0], 0, 1)), -1), states);
    return Tensors{mixed * 1e-40, sum_over(mixed, {0})};
  };
  const std::vector<Array> inputs{random_floats({301, 96}, 1)};
  const std::vector<Array> expected = compile(matrix, definition, cpu::host_target(), 1)(inputs);
  EXPECT_NE(expected[0].at(0).real(), 0);
  for (const int threads : {1, 2, 3, 8}) {
    set_flush_to_zero(true);
    std::fesetround(FE_UPWARD);
    const std::vector<Array> actual =
        compile(matrix, definition, cpu::host_target(), threads)(inputs);
    EXPECT_TRUE(flushes_to_zero());
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetround(FE_TONEAREST);
    set_flush_to_zero(false);
    for (const int n : {0, 1}) {
      EXPECT_TRUE(std::ranges::equal(actual[n].bytes(), expected[n].bytes()));
    }
  }
}

TEST(Prepare, ReleasesAPackedWeightAndRebuildsItForAnotherVariant) {
  const Array original = random_floats({35, 96}, 0);
  const Tensor weights = constant(original, /*is_releasable=*/true);
  CompiledFunction function = compile(matrix, [&](const Tensors& x) {
    return Tensors{assume_at_least(rows, 2) ? matmul(x[0], swapaxes(weights, 0, 1)) : weights};
  });
  function(std::vector{random_floats({2, 96}, 1)});
  EXPECT_EQ(original.memory.use_count(), 1);
  EXPECT_TRUE(agree(function(std::vector{random_floats({1, 96}, 1)})[0], original, 0));
  EXPECT_EQ(function.compile_count(), 2);
}

TEST(Tensor, ChecksWhatItIsGivenAndAskedFor) {
  const Tensor tensor({2}, std::vector<int32_t>{4, 5});
  EXPECT_EQ(tensor.values<int32_t>()[1], 5);
  EXPECT_THROW(tensor.values<float>(), ArgumentError);
  EXPECT_THROW(Tensor({3}, std::vector<float>{1, 2}), ArgumentError);
  EXPECT_THROW(Tensor({-1}, std::vector<float>{}), ArgumentError);
  EXPECT_THROW(Tensor().shape(), ArgumentError);
}

}  // namespace
}  // namespace plait::testing::runtime_test
