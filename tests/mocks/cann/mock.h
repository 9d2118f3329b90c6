#pragma once

// The parts of the mock of CANN share this header. The mock follows CANN's published interface, and
// includes nothing of Plait's. Where that interface is silent, it refuses to compute.
//
// Device addresses cannot be followed, and the stream runs only when it is waited for. A call that
// breaks a rule is a *violation*: it fails, and unless a test collects the violation, so does the
// process when it exits. The same goes for a handle that is left over.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace cann {

/// Ends a call with a status, and the text that aclGetRecentErrMsg gives.
struct Refusal {
  int status;
  std::string message;
};

[[noreturn]] void violate(const std::string& rule);

/// Runs one function of the interface under the global lock, unless a test has made it fail.
/// `cleans_up` functions do their work even then.
int guarded(const char* function, const std::function<void()>& body, bool cleans_up = false);

/// Counts a handle that is made (+1) or destroyed (-1).
void count_handle(int change);

/// Whether a test has taken this element type from the chip.
bool lacks_type(int type);

void require_context();

struct Range {
  uintptr_t begin;
  size_t bytes;
  bool is_written = false;

  bool overlaps(const Range& other) const {
    return begin < other.begin + other.bytes && other.begin < begin + bytes;
  }
};

/// Where the host keeps a range of the device's memory, which must lie in one allocation.
std::byte* host_address(const Range& range);

using Work = std::function<void()>;
void enqueue(void* stream, std::vector<Range> touched, Work work);

}  // namespace cann
