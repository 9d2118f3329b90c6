// Prints the GB/s at which THREADS threads read a buffer far larger than any cache.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <span>
#include <thread>
#include <vector>

namespace {

constexpr size_t huge_page_bytes = size_t{2} << 20;
constexpr size_t buffer_bytes = 240 * huge_page_bytes;
constexpr int repeats = 2;

using Line = uint64_t __attribute__((vector_size(64)));
using Pattern = void (*)(std::span<Line>);

/// The compiler cannot drop the reads whose sum goes into `sink`.
thread_local volatile uint64_t sink = 0;

/// Reads `Streams` distant places in step, asking for the line `Ahead` further on in each. How many
/// of either keep the most misses in flight depends on the processor's prefetchers.
template <size_t Streams, size_t Ahead>
void read_lines(std::span<Line> lines) {
  const size_t length = lines.size() / Streams;
  Line total{};
  for (size_t position = 0; position < length; ++position) {
    const size_t later = std::min(position + Ahead, length - 1);
    for (size_t stream = 0; stream < Streams; ++stream) {
      if constexpr (Ahead > 0) __builtin_prefetch(&lines[(stream * length) + later]);
      total += lines[(stream * length) + position];
    }
  }
  for (size_t lane = 0; lane < sizeof(Line) / sizeof(uint64_t); ++lane) sink = total[lane];
}

/// A page that was never written would be the kernel's one page of zeros, which stays in cache.
void write_lines(std::span<Line> lines) {
  for (Line& line : lines) line = Line{} + 1;
}

double seconds_for(Pattern pattern, std::span<Line> lines, size_t threads) {
  const size_t share = lines.size() / threads;
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> workers(threads);
  for (size_t number = 0; number < threads; ++number) {
    workers[number] = std::thread(pattern, lines.subspan(number * share, share));
  }
  for (std::thread& worker : workers) worker.join();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  const size_t threads = argc > 1 ? std::max(std::atoi(argv[1]), 1) : 1;
  void* memory = std::aligned_alloc(huge_page_bytes, buffer_bytes);
  if (memory == nullptr) {
    std::cerr << "There is no memory for the buffer\n";
    return 1;
  }
  madvise(memory, buffer_bytes, MADV_HUGEPAGE);
  const std::span lines(static_cast<Line*>(memory), buffer_bytes / sizeof(Line));
  seconds_for(write_lines, lines, threads);
  const std::array<Pattern, 6> patterns = {read_lines<1, 0>, read_lines<1, 32>, read_lines<2, 0>,
                                           read_lines<4, 0>, read_lines<4, 16>, read_lines<8, 0>};
  double best = 0;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const Pattern pattern : patterns) {
      best = std::max(best, buffer_bytes / seconds_for(pattern, lines, threads));
    }
  }
  std::free(memory);
  std::cout << best / 1e9 << '\n';
}
