#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace plait {

/// Zeroed memory that comes straight from the system, and so goes back as soon as it is unmapped.
struct Pages {
  /// Gives nothing if the system refuses. A large mapping asks for huge pages, which spare the
  /// faults of first use and the TLB misses of streaming through weights.
  static std::optional<Pages> map(int64_t bytes);
  void unmap() const;

  /// The first byte to use. The mapping may begin earlier, so that this one starts a huge page.
  std::byte* start;
  void* base;
  size_t length;
};

/// Has the C library give the free memory of its heap back to the system.
void trim_heap();

}  // namespace plait
