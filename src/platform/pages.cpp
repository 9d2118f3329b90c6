#include "platform/pages.h"

#include <malloc.h>
#include <sys/mman.h>

namespace plait {

std::shared_ptr<std::byte> map_pages(int64_t bytes, void (*after_unmapping)(int64_t)) {
  constexpr int64_t huge_page_bytes = int64_t{2} << 20;
  const int64_t slack = bytes >= huge_page_bytes ? huge_page_bytes : 0;
  const auto length = static_cast<size_t>(bytes + slack);
  void* base = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  void* start = base;
  if (slack > 0) {
    size_t space = length;
    std::align(huge_page_bytes, bytes, start, space);
    madvise(start, bytes, MADV_HUGEPAGE);
  }
  return {static_cast<std::byte*>(start), [=](std::byte*) {
            munmap(base, length);
            after_unmapping(bytes);
          }};
}

void trim_heap() { malloc_trim(0); }

}  // namespace plait
