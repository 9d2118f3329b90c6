// Prints the GFLOP/s of float32 fused multiply-adds that never touch memory, on THREADS threads.

#include <array>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

/// There are enough independent chains to hide the latency of every multiplier, and few enough to
/// fit in registers.
#if defined(__aarch64__)
constexpr int chains = 24;
#else
constexpr int chains = 12;
#endif

constexpr int64_t rounds = 100'000'000;

using Vector = float __attribute__((vector_size(vector_bytes)));

/// The compiler can neither know `source` nor drop what goes into `sink`.
volatile float source = 1e-3F;
thread_local volatile float sink = 0;

void multiply_and_add() {
  const Vector factor = Vector{} + source;
  std::array<Vector, chains> sums;
  for (Vector& sum : sums) sum = Vector{} - source;
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (int chain = 0; chain < chains; ++chain) sums[chain] = sums[chain] * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < vector_bytes / 4; ++lane) sink = sum[lane];
  }
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : 1;
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> workers(threads);
  for (std::thread& worker : workers) worker = std::thread(multiply_and_add);
  for (std::thread& worker : workers) worker.join();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const double operations = 2.0 * vector_bytes / 4 * chains * rounds * threads;
  std::cout << operations / elapsed.count() / 1e9 << '\n';
}
