#pragma once

// The mocks of the driver, NVRTC, cuBLASLt and cuDNN share this header. They compute on the host
// and refuse what NVIDIA's documentation refuses, giving their reason on the standard error. The
// parameters of the API's functions keep the names that NVIDIA's headers give them.
//
//   MOCK_DEVICES      the number of devices, 1 by default
//   MOCK_MEMORY       the bytes of each, 16 GiB by default
//   MOCK_CAPABILITY   the compute capability of each, 90 by default
//   MOCK_REPORT       a file for each kernel's registers and spills under the real NVRTC
//   MOCK_REAL_CUDNN   80 or 90 has the real cuDNN choose engines for that GPU, and runs none
//   MOCK_DECLINE      1 makes the heuristics of cuBLASLt and cuDNN offer nothing
//   MOCK_FAIL_LAUNCH  1 makes the two refuse to launch what they have offered
//   MOCK_VERBOSE      1 says why cuDNN has no engine for a graph

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace mock {

using Work = std::function<void()>;

// The driver exports these functions for the other three libraries.
#pragma GCC visibility push(default)

/// The calls so far of the function with this unversioned name, in any of the four libraries.
extern "C" long long mock_count(const char* name);

/// Ends a call with a status. Outcomes that a correct caller meets have no reason, and are silent.
struct Refusal {
  int status;
  const char* reason;
};

void count_call(const char* name);
/// Guards all state, and is held while queued work runs.
std::recursive_mutex& big_lock();
/// The device of the thread's context, or -1 without one.
int current_device();
/// Whether one allocation of the current device holds all of these bytes.
bool on_device(const void* start, int64_t bytes);
/// Defers or captures the work. A refusal that it throws later breaks the context for good.
void enqueue(CUstream stream, Work work);
/// Refuses, and spoils the capture, if a capture forbids this thread to allocate or to wait.
void require_no_capture();

#pragma GCC visibility pop

inline void require(bool condition, int status, const char* reason) {
  if (!condition) throw Refusal{status, reason};
}

inline int64_t setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text && *text ? std::strtoll(text, nullptr, 10) : otherwise;
}

/// Returns a pattern for mkstemp and mkdtemp.
inline std::string temporary_pattern() {
  const char* folder = std::getenv("TMPDIR");
  return std::string(folder && *folder ? folder : "/tmp") + "/plait-mock-XXXXXX";
}

template <class Status, class Body>
Status call_unlocked(const char* name, const Body& body) {
  count_call(name);
  try {
    body();
    return Status{};
  } catch (const Refusal& refusal) {
    if (refusal.reason) std::fprintf(stderr, "mock %s: %s\n", name, refusal.reason);
    return static_cast<Status>(refusal.status);
  }
}

template <class Status, class Body>
Status call(const char* name, const Body& body) {
  const std::scoped_lock lock(big_lock());
  return call_unlocked<Status>(name, body);
}

/// The live objects of one type. No handle is given out twice, so a stale one is always caught.
template <class Object, int invalid_status>
class Handles {
 public:
  template <class Handle>
  static void add(Handle* handle, Object object) {
    require(handle, invalid_status, "nowhere to put the handle");
    auto* unique = new char;
    all()[unique] = std::make_shared<Object>(std::move(object));
    *handle = reinterpret_cast<Handle>(unique);
  }

  static const std::shared_ptr<Object>& find(const void* handle) {
    const auto found = all().find(handle);
    require(found != all().end(), invalid_status, "a handle is null, destroyed or of another type");
    return found->second;
  }

  static void remove(const void* handle) {
    find(handle);
    all().erase(handle);
  }

 private:
  /// The table is never destroyed, since the caller's own statics may hold handles.
  static auto& all() {
    static auto* const objects = new std::map<const void*, std::shared_ptr<Object>>;
    return *objects;
  }
};

}  // namespace mock

/// A case of a switch that returns the name of a status.
#define MOCK_NAME(status) \
  case status: return #status
