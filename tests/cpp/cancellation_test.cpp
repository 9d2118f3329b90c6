#include "plait/cancellation.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "autodiff/reverse.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "plait/attention.h"
#include "plait/threads.h"
#include "runtime/threads/cancellation.h"
#include "support.h"

namespace plait::testing::cancellation_test {
namespace {

using namespace ops;

/// Calls the function to its end under a scope, and then stops it halfway through its polls. Those
/// must far outnumber its steps.
void expect_stops_within_a_kernel(const std::vector<Sizes>& shapes, const Definition& definition) {
  const auto inputs = map_each(shapes, [](const Sizes& sizes) { return random_floats(sizes, 1); });
  const auto types = map_each(inputs, [](const Array& array) { return array.type(); });
  CompiledFunction function = compile(types, definition, cpu::host_target(), 1);
  const Array expected = function(inputs)[0];
  int polls = 0;
  int last_poll = -1;
  const CancellationScope scope([&] {
    if (++polls == last_poll) throw CancelledError("stopped");
  });
  EXPECT_TRUE(std::ranges::equal(function(inputs)[0].bytes(), expected.bytes()));
  const int all = std::exchange(polls, 0);
  ASSERT_GT(all, 2 * count(function.prepare_call(inputs).executable->plan().steps) + 8);
  last_poll = all / 2;
  EXPECT_THROW(function(inputs), CancelledError);
  EXPECT_EQ(polls, last_poll);
  EXPECT_TRUE(std::ranges::equal(function(inputs)[0].bytes(), expected.bytes()));
}

TEST(Cancellation, ComesBetweenTheTasksOfAKernel) {
  expect_stops_within_a_kernel({{1024, 1024}},
                               [](const Tensors& x) { return Tensors{matmul(x[0], x[0])}; });
}

TEST(Cancellation, ComesWithinOneLongTask) {
  const auto attend = [](const Tensors& x) {
    return Tensors{scaled_dot_product_attention(x[0], x[1], x[1])};
  };
  expect_stops_within_a_kernel({{16, 32}, {4000, 32}}, attend);
  expect_stops_within_a_kernel({{1, 64}, {20000, 64}}, attend);
  expect_stops_within_a_kernel({{900, 8}, {900, 8}}, [&](const Tensors& x) {
    const Tape tape(trace(map_each(x, type_of), attend), x, {true, true});
    return tape.pull_back(tape.outputs());
  });
  expect_stops_within_a_kernel({{8, 40000}}, [](const Tensors& x) {
    return Tensors{matmul(x[0], constant(random_floats({40000, 16}, 2)))};
  });
  expect_stops_within_a_kernel({{500'000}},
                               [](const Tensors& x) { return Tensors{scan(MapOp::Add, x[0], 0)}; });
  expect_stops_within_a_kernel(
      {{400'000}}, [](const Tensors& x) { return Tensors{sorting_positions(x[0], false)}; });
}

/// The other thread's task ends only if the caller, whose own is done, goes on polling.
void expect_caller_polls_while_it_waits() {
  std::atomic<bool> has_company = false;
  std::atomic<bool> is_caller_done = false;
  const CancellationScope scope([&] {
    if (is_caller_done) throw CancelledError("stopped");
  });
  const auto work = [&](int64_t /*begin*/, int64_t /*end*/, int thread) {
    if (thread != 0) has_company = true;
    while (thread == 0 ? !has_company : !Interruption::is_stopping()) std::this_thread::yield();
    is_caller_done = true;
  };
  EXPECT_THROW(Interruption().run(2, 1, 2, 1, work), CancelledError);
}

TEST(Cancellation, ReachesTheWorkersOfThePoolAndOfATeam) {
  expect_caller_polls_while_it_waits();
  const ThreadTeamScope scope([](const std::function<void(int)>& member) {
    const std::jthread other(member, 1);
    member(0);
  });
  expect_caller_polls_while_it_waits();
}

TEST(Cancellation, WhosePollForksLeavesTheChildAnErrorAndNoHalfResult) {
  pid_t child = -1;
  const CancellationScope scope([&] {
    if (child < 0) child = fork();
  });
  bool has_failed = false;
  try {
    // With one task no worker starts, which keeps the fork safe under sanitizers.
    Interruption().run(1, 1, 2, 1, [](int64_t, int64_t, int) {});
  } catch (const Error&) {
    has_failed = true;
  }
  if (child == 0) _exit(has_failed ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_FALSE(has_failed);
}

TEST(Cancellation, ComesOnlyBeforeTheFirstUpdateInPlace) {
  const TensorType type{DType::Float32, {512, 512}};
  const Function step = trace({type, type}, [](const Tensors& x) {
    const Tensor change = sum_over(matmul(x[0], x[1]), {0});
    return Tensors{x[0] - change, x[1] + matmul(x[0], x[0])};
  });
  const auto executable =
      Pipeline(DeviceChoice{"cpu"}, 1).compile(step, {}, {.donations = {{0, 0}, {1, 1}}});
  ASSERT_FALSE(executable->plan().donations.empty());
  const std::array state{random_floats({512, 512}, 1), random_floats({512, 512}, 2)};
  int polls = 0;
  int polls_at_donation = -1;
  const CancellationScope scope([&] { ++polls; });
  const auto donate = [&](std::span<Array> outputs) {
    polls_at_donation = polls;
    for (const Donation& update : executable->plan().donations) {
      outputs[update.output] = state[update.input];
    }
  };
  const std::vector<Array> outputs = executable->run(state, {}, {.donate = donate});
  EXPECT_GT(polls, count(executable->plan().steps));
  EXPECT_EQ(polls, polls_at_donation);
  const Donation& update = executable->plan().donations[0];
  EXPECT_EQ(outputs[update.output].data(), state[update.input].data());
}

}  // namespace
}  // namespace plait::testing::cancellation_test
