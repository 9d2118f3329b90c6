#include "plait/c_api.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "onnx_bytes.h"
#include "platform/output_file.h"

// The C API in process. The Python tests run C programs against exports.

namespace plait::testing {
namespace {

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    write_file(path, {model_bytes(field(4, "Neg"), float_tensor)});
    ASSERT_EQ(plait_load(path.c_str(), nullptr, 2, nullptr, &model), PLAIT_OK);
  }

  void TearDown() override {
    plait_set_memory_limit(-1);
    plait_free_model(model);
    std::filesystem::remove(path);
  }

  /// Runs the model on `count` elements of `value`, in a tensor of this rank, and checks them.
  plait_status negate(float value, int64_t count, int rank = 1,
                      const plait_cancellation* cancellation = nullptr) const {
    const std::vector<float> elements(count, value);
    const plait_tensor input{PLAIT_FLOAT32, rank, {count, 1, 1, 1}, elements.data(), nullptr};
    plait_tensor output{};
    const plait_status status = plait_run(model, &input, 1, &output, 1, cancellation);
    if (status != PLAIT_OK) return status;
    const auto* results = static_cast<const float*>(output.data);
    EXPECT_EQ(output.shape[0], count);
    EXPECT_EQ(std::count(results, results + count, -value), count);
    plait_free_tensor(&output);
    return status;
  }

  const std::filesystem::path path =
      ::testing::TempDir() + "plait-model-" + std::to_string(getpid());
  plait_model* model = nullptr;
};

TEST_F(CApi, ACancellationStopsOnlyTheCallsThatWereGivenIt) {
  plait_cancellation* cancellation = nullptr;
  ASSERT_EQ(plait_create_cancellation(&cancellation), PLAIT_OK);
  EXPECT_EQ(negate(1, 5, 1, cancellation), PLAIT_OK);
  plait_cancel(cancellation);
  EXPECT_EQ(negate(1, 5, 1, cancellation), PLAIT_CANCELLED);
  EXPECT_STREQ(plait_last_error(), "the call was cancelled");
  EXPECT_EQ(negate(1, 5), PLAIT_OK);
  plait_free_cancellation(cancellation);
}

TEST_F(CApi, MemoryCanBeAskedForCappedAndGivenBack) {
  constexpr int64_t count = 100'000;
  const std::vector<float> elements(count);
  const plait_tensor input{PLAIT_FLOAT32, 1, {count}, elements.data(), nullptr};
  int64_t peak = 0;
  ASSERT_EQ(plait_peak_memory(model, &input, 1, &peak), PLAIT_OK);
  EXPECT_EQ(peak, 4 * count);
  plait_release_memory();
  const int64_t idle = plait_memory_in_use();
  plait_set_memory_limit(idle + peak / 2);
  EXPECT_EQ(negate(1, count), PLAIT_ERROR);
  EXPECT_TRUE(std::string_view(plait_last_error()).starts_with("out of memory"));
  plait_set_memory_limit(-1);
  EXPECT_EQ(negate(1, count), PLAIT_OK);
  EXPECT_GE(plait_memory_in_use(), idle + peak);
  plait_release_memory();
  EXPECT_EQ(plait_memory_in_use(), idle);
}

/// Each rank has a specialisation, so some compile while others run. This is for ThreadSanitizer
/// above all.
TEST_F(CApi, ThreadsCompileRunAndReleaseAtOnce) {
  constexpr int callers = 8;
  std::latch start(callers);
  std::vector<std::jthread> threads;
  threads.reserve(callers);
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      start.arrive_and_wait();
      for (int round = 0; round < 12; ++round) {
        EXPECT_EQ(negate(caller + 1, 9000 * round + caller, 1 + (caller + round) % 4), PLAIT_OK);
        if (round % 5 == 0) plait_release_memory();
      }
    });
  }
}

}  // namespace
}  // namespace plait::testing
