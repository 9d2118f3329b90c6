#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace plait {

/// Gives zeroed memory that comes straight from the system, or null if the system refuses. It goes
/// back as soon as it is freed, and `after_unmapping` is then called with `bytes`. A large mapping
/// asks for huge pages, which spare the faults of first use and the TLB misses of streaming through
/// weights.
std::shared_ptr<std::byte> map_pages(int64_t bytes, void (*after_unmapping)(int64_t));

/// Has the C library give the free memory of its heap back to the system.
void trim_heap();

}  // namespace plait
