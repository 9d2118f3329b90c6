#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "binding.h"

// How Plait's calls get along with Python's threads: its lock, cancellation, signals, forks and its
// exit.

// glibc exports this, but no longer declares it.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*), void*);

namespace plait::python {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<unsigned long> main_thread = 0;
std::atomic<bool> is_exiting = false;
std::atomic<int> busy_threads = 0;
thread_local int busy_depth = 0;

/// Good to a few milliseconds, and several times as quick to read as the precise clock.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

/// Stops the main thread at Ctrl-C, and any other once the process exits.
struct Poll {
  void operator()() {
    if (is_exiting) throw CancelledError("the process is exiting");
    if (PyThread_get_thread_ident() != main_thread) return;
    // Taking the interpreter's lock can mean a wait of milliseconds, so it is done seldom.
    const std::chrono::nanoseconds now = coarse_time();
    if (!last) last = now;
    if (now - *last < std::chrono::milliseconds(50)) return;
    last = now;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  std::optional<std::chrono::nanoseconds> last;
};

void park_if_finalizing(void* /*unused*/) {
  if (Py_IsInitialized() != 0) return;
  if (busy_depth > 0) --busy_threads;
  while (true) pause();
}

/// Static objects are destroyed next, LLVM's among them. The limit is for a call that never polls.
void stop_other_threads() {
  is_exiting = true;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(5);
  while (busy_threads > 0 && Clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool holds_gil() {
#ifdef Py_LIMITED_API
  // From Python 3.12 on, a thread has a current state only while it holds the lock.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

void wait_without_gil(const std::function<void()>& wait) {
  if (Py_IsInitialized() == 0 || !holds_gil()) return wait();
  const nb::gil_scoped_release released;
  wait();
}

}  // namespace

/// Once it is finalizing, Python ends a daemon thread that asks for its lock with `pthread_exit`.
/// That would unwind C++ frames that free Python objects or may not throw, and abort the process. A
/// cleanup handler that is not on the stack runs before any frame is unwound, and parks the thread
/// instead, as Python itself does from 3.14 on.
void expect_exit() {
  thread_local std::unique_ptr<_pthread_cleanup_buffer> handler;
  if (handler) return;
  handler = std::make_unique<_pthread_cleanup_buffer>();
  _pthread_cleanup_push(handler.get(), park_if_finalizing, nullptr);
}

Released::Released() : polling_(Poll()) { expect_exit(); }

Released::Busy::Busy() {
  if (busy_depth++ == 0) ++busy_threads;
}

Released::Busy::~Busy() {
  if (--busy_depth == 0) --busy_threads;
}

void bind_threads(nb::module_& module) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  set_waiting_hook(wait_without_gil);
  Py_AtExit(stop_other_threads);
  nb::class_<Cancellation>(module, "_Cancellation")
      .def(nb::init<>())
      .def("cancel", &Cancellation::cancel)
      .def_prop_ro("is_cancelled", &Cancellation::is_cancelled);
  bind_scope<CancellationScope, Cancellation>(module, "_CancellationScope");
  module.def("_prepare_fork", &prepare_fork);
  module.def(
      "_finish_fork",
      [](bool is_child) {
        if (is_child) {
          main_thread = PyThread_get_thread_ident();
          busy_threads = busy_depth > 0 ? 1 : 0;
        }
        finish_fork(is_child);
      },
      "is_child"_a);
}

}  // namespace plait::python
