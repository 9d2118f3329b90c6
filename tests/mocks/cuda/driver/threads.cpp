// Runs a grid, with the threads of a block as fibres that switch at barriers and shuffles.

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "driver/driver.h"

/// Pushes the registers that a call preserves, stores the stack pointer in `from`, and resumes
/// `to`. Unlike swapcontext, it makes no system call.
extern "C" void mock_switch(void** from, void* to);

#if defined(__x86_64__)
// A new fibre's frame ends with a word of padding, since a function expects to have been called.
constexpr int frame_words = 8, return_word = 6;
asm(R"(
  .pushsection .text
  .globl mock_switch
  .hidden mock_switch
mock_switch:
  .irp name, rbx, rbp, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbp, rbx
  pop %\name
  .endr
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int frame_words = 20, return_word = 11;
asm(R"(
  .pushsection .text
  .macro mock_each_pair move
  \move x19, x20, [sp, 0]
  \move x21, x22, [sp, 16]
  \move x23, x24, [sp, 32]
  \move x25, x26, [sp, 48]
  \move x27, x28, [sp, 64]
  \move x29, x30, [sp, 80]
  \move d8, d9, [sp, 96]
  \move d10, d11, [sp, 112]
  \move d12, d13, [sp, 128]
  \move d14, d15, [sp, 144]
  .endm
  .balign 4
  .globl mock_switch
  .hidden mock_switch
mock_switch:
  sub sp, sp, 160
  mock_each_pair stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  mock_each_pair ldp
  add sp, sp, 160
  ret
  .popsection
)");
#endif

namespace mock {
namespace {

constexpr int warp_size = 32;
constexpr int most_threads = 1024;
/// The size is not a power of two, so that the tops of the stacks fall in different cache sets.
constexpr size_t stack_bytes = (256 << 10) + 320;

enum class State : uint8_t { unstarted, ready, at_shuffle, at_barrier, finished };

struct Fibre {
  State state;
  void* stack;
  int barrier_site;
  unsigned members;
  int mask;
  unsigned long long offered, received;
};

/// The launch that is running. The big lock keeps it to one.
struct {
  const Kernel* kernel;
  Machine* machine;
  const unsigned long long* arguments;
  bool reverse_threads, reverse_blocks;
  void* scheduler;
  std::array<Fibre, most_threads> fibres;
} launch;

Fibre& running_fibre() { return launch.fibres[launch.machine->thread.x]; }

void suspend(State state) {
  running_fibre().state = state;
  mock_switch(&running_fibre().stack, launch.scheduler);
}

void barrier(int site) {
  running_fibre().barrier_site = site;
  suspend(State::at_barrier);
}

unsigned long long shuffle(unsigned members, unsigned long long value, int mask) {
  Fibre& fibre = running_fibre();
  fibre.members = members;
  fibre.offered = value;
  fibre.mask = mask;
  suspend(State::at_shuffle);
  return fibre.received;
}

/// A thread that ends hands its stack to the next of its warp, so that a kernel which never waits
/// is a plain loop.
void fibre_main() {
  for (unsigned& thread = launch.machine->thread.x;;) {
    launch.kernel->run(launch.arguments);
    const unsigned next = launch.reverse_threads ? thread - 1 : thread + 1;
    if (next / warp_size != thread / warp_size || next >= launch.machine->threads.x) break;
    if (launch.fibres[next].state != State::unstarted) break;
    running_fibre().state = State::finished;
    thread = next;
  }
  suspend(State::finished);
}

void* fresh_stack(int thread) {
  static char* const stacks = [] {
    void* memory = mmap(nullptr, most_threads * stack_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(memory != MAP_FAILED, CUDA_ERROR_LAUNCH_FAILED, "no memory for the threads' stacks");
    madvise(memory, most_threads * stack_bytes, MADV_NOHUGEPAGE);
    return static_cast<char*>(memory);
  }();
  auto* frame = reinterpret_cast<uintptr_t*>(stacks + (thread + 1) * stack_bytes) - frame_words;
  std::fill_n(frame, frame_words, 0);
  frame[return_word] = reinterpret_cast<uintptr_t>(&fibre_main);
  return frame;
}

unsigned in_order(unsigned step, unsigned count, bool reverse) {
  return reverse ? count - 1 - step : step;
}

/// Takes a warp all the way to its next barrier before another moves, which exposes the most races.
void run_warp(int first, int lanes) {
  Fibre* const warp = &launch.fibres[first];
  for (;;) {
    int shuffling = 0;
    for (int step = 0; step < lanes; ++step) {
      const int lane = in_order(step, lanes, launch.reverse_threads);
      if (warp[lane].state == State::unstarted) warp[lane].stack = fresh_stack(first + lane);
      if (warp[lane].state == State::unstarted || warp[lane].state == State::ready) {
        launch.machine->thread.x = first + lane;
        mock_switch(&launch.scheduler, warp[lane].stack);
      }
      shuffling += warp[lane].state == State::at_shuffle && warp[lane].members == 0xffffffff;
    }
    if (std::none_of(warp, warp + lanes,
                     [](const Fibre& fibre) { return fibre.state == State::at_shuffle; }))
      return;
    require(shuffling == warp_size, CUDA_ERROR_LAUNCH_FAILED, "a shuffle lacks some of its lanes");
    for (int lane = 0; lane < warp_size; ++lane) {
      warp[lane].received = warp[(lane ^ warp[lane].mask) & (warp_size - 1)].offered;
      warp[lane].state = State::ready;
    }
  }
}

/// Releases the threads at the barrier, and returns whether any was waiting.
bool release_barrier(int threads) {
  const Fibre* previous = nullptr;
  for (int thread = 0; thread < threads; ++thread) {
    Fibre& fibre = launch.fibres[thread];
    if (fibre.state == State::finished) continue;
    require(!previous || previous->barrier_site == fibre.barrier_site, CUDA_ERROR_LAUNCH_FAILED,
            "the threads of a block wait at different barriers");
    fibre.state = State::ready;
    previous = &fibre;
  }
  return previous;
}

void run_block(int threads) {
  std::fill(launch.kernel->shared_begin, launch.kernel->shared_end, '\xff');
  for (int thread = 0; thread < threads; ++thread) launch.fibres[thread].state = State::unstarted;
  const int warps = (threads + warp_size - 1) / warp_size;
  do {
    for (int step = 0; step < warps; ++step) {
      const int first = in_order(step, warps, launch.reverse_threads) * warp_size;
      run_warp(first, std::min(warp_size, threads - first));
    }
  } while (release_barrier(threads));
}

}  // namespace

void run_grid(const Kernel& kernel, Machine& machine, const unsigned long long* arguments) {
  // Launches are counted for each kernel, or a program of two kernels would give each the same
  // order every time.
  static auto& launches = *new std::map<const Kernel*, size_t>;
  const size_t turn = launches.try_emplace(&kernel, launches.size()).first->second++;
  launch.reverse_threads = turn % 2;
  launch.reverse_blocks = (turn + turn / 2) % 2;
  launch.kernel = &kernel;
  launch.machine = &machine;
  launch.arguments = arguments;
  machine.barrier = barrier;
  machine.shuffle = shuffle;
  for (unsigned step = 0; step < machine.blocks.x; ++step) {
    machine.block.x = in_order(step, machine.blocks.x, launch.reverse_blocks);
    run_block(machine.threads.x);
  }
}

}  // namespace mock
