// Allocations and copies. A copy uses the host's memory as late as its stream allows, pinned or
// not.

#include <algorithm>
#include <bit>
#include <cstring>

#include "driver/driver.h"

namespace mock {
namespace {

/// The length of the sentinels around an allocation, and also its alignment.
constexpr int64_t sentinel_bytes = 256;
/// Read as a float, the sentinel is huge or a NaN, so that stray reads show too.
constexpr char sentinel = '\xfd';

struct Allocation {
  int64_t bytes;
  int device;
};

auto& allocations = *new std::map<const char*, Allocation>;

char* address(CUdeviceptr pointer) { return std::bit_cast<char*>(pointer); }

const Allocation* allocation_holding(const char* start, int64_t bytes) {
  auto found = allocations.upper_bound(start);
  if (found == allocations.begin()) return nullptr;
  --found;
  const bool fits = bytes >= 0 && bytes <= found->second.bytes - (start - found->first);
  return fits ? &found->second : nullptr;
}

/// One side of a copy.
struct Rows {
  char* start;
  size_t pitch;
  bool device;

  void check(size_t width, size_t height, int status) const {
    if (device) {
      const size_t bytes = pitch * (height - 1) + width;
      require(allocation_holding(start, bytes), status, "the bytes are not within one allocation");
    } else {
      require(start && !allocation_holding(start, 1), status, "not an address on the host");
    }
  }
};

Rows device_row(CUdeviceptr start) { return {address(start), 0, true}; }
Rows host_row(const void* start) {
  return {static_cast<char*>(const_cast<void*>(start)), 0, false};
}

Rows rows_of(CUmemorytype type, const void* host, CUdeviceptr device, size_t x, size_t y,
             size_t pitch, size_t width) {
  require(pitch >= x + width && pitch <= INT32_MAX, CUDA_ERROR_INVALID_VALUE, "a wrong pitch");
  require(
      type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED,
      CUDA_ERROR_INVALID_VALUE, "a wrong type of memory");
  Rows rows = type == CU_MEMORYTYPE_HOST ? host_row(host) : device_row(device);
  if (type == CU_MEMORYTYPE_UNIFIED) rows.device = allocation_holding(rows.start, 1);
  return {rows.start + y * pitch + x, pitch, rows.device};
}

void copy_rows(Rows to, Rows from, size_t width, size_t height) {
  to.check(width, height, CUDA_ERROR_ILLEGAL_ADDRESS);
  from.check(width, height, CUDA_ERROR_ILLEGAL_ADDRESS);
  for (size_t row = 0; row < height; ++row) {
    char* target = to.start + row * to.pitch;
    const char* source = from.start + row * from.pitch;
    require(target == source || target + width <= source || source + width <= target,
            CUDA_ERROR_ILLEGAL_ADDRESS, "a copy overlaps itself");
    std::memmove(target, source, width);
  }
}

void enqueue_copy(CUstream stream, Rows to, Rows from, size_t width, size_t height) {
  if (width == 0 || height == 0) return;
  to.check(width, height, CUDA_ERROR_INVALID_VALUE);
  from.check(width, height, CUDA_ERROR_INVALID_VALUE);
  enqueue(stream, [=] { copy_rows(to, from, width, height); });
}

}  // namespace

bool on_device(const void* start, int64_t bytes) {
  const Allocation* allocation = allocation_holding(static_cast<const char*>(start), bytes);
  return allocation && allocation->device == current_device();
}

void verify_sentinels() {
  const std::vector<char> intact(sentinel_bytes, sentinel);
  for (const auto& [start, allocation] : allocations) {
    if (allocation.device != current_device()) continue;
    require(std::equal(intact.begin(), intact.end(), start - sentinel_bytes) &&
                std::equal(intact.begin(), intact.end(), start + allocation.bytes),
            CUDA_ERROR_ILLEGAL_ADDRESS, "something wrote just outside an allocation");
  }
}

}  // namespace mock

using namespace mock;

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytes) {
  return driver_call("cuMemAlloc", [&] {
    Context& context = current_context();
    require_no_capture();
    require(dptr && bytes, CUDA_ERROR_INVALID_VALUE, "no bytes, or nowhere to put their address");
    const size_t left = std::max<int64_t>(memory_bytes() - context.allocated_bytes, 0);
    void* block = nullptr;
    require(
        bytes <= left && posix_memalign(&block, sentinel_bytes, bytes + 2 * sentinel_bytes) == 0,
        CUDA_ERROR_OUT_OF_MEMORY, nullptr);
    char* start = static_cast<char*>(block) + sentinel_bytes;
    std::memset(block, sentinel, sentinel_bytes);
    std::memset(start, 0xff, bytes);
    std::memset(start + bytes, sentinel, sentinel_bytes);
    allocations[start] = {static_cast<int64_t>(bytes), context.device};
    context.allocated_bytes += bytes;
    *dptr = reinterpret_cast<CUdeviceptr>(start);
  });
}

CUresult cuMemAllocHost(void** pp, size_t bytesize) {
  return driver_call("cuMemAllocHost", [&] {
    current_context();
    require_no_capture();
    give(pp, operator new(bytesize));
  });
}

CUresult cuMemFree(CUdeviceptr dptr) {
  return driver_call("cuMemFree", [&] {
    Context& context = current_context();
    require_no_capture();
    if (!dptr) return;
    const auto found = allocations.find(address(dptr));
    require(found != allocations.end() && found->second.device == context.device,
            CUDA_ERROR_INVALID_VALUE, "not the start of an allocation of this context");
    synchronize_context();
    context.allocated_bytes -= found->second.bytes;
    allocations.erase(found);
    std::free(address(dptr) - sentinel_bytes);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void* src, size_t count, CUstream stream) {
  return driver_call("cuMemcpyHtoDAsync",
                     [&] { enqueue_copy(stream, device_row(dst), host_row(src), count, 1); });
}

CUresult cuMemcpyDtoHAsync(void* dst, CUdeviceptr src, size_t count, CUstream stream) {
  return driver_call("cuMemcpyDtoHAsync",
                     [&] { enqueue_copy(stream, host_row(dst), device_row(src), count, 1); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t count, CUstream stream) {
  return driver_call("cuMemcpyDtoDAsync",
                     [&] { enqueue_copy(stream, device_row(dst), device_row(src), count, 1); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  return driver_call("cuMemcpy2DAsync", [&] {
    require(copy, CUDA_ERROR_INVALID_VALUE, "no description of the copy");
    const Rows to = rows_of(copy->dstMemoryType, copy->dstHost, copy->dstDevice, copy->dstXInBytes,
                            copy->dstY, copy->dstPitch, copy->WidthInBytes);
    const Rows from = rows_of(copy->srcMemoryType, copy->srcHost, copy->srcDevice,
                              copy->srcXInBytes, copy->srcY, copy->srcPitch, copy->WidthInBytes);
    enqueue_copy(stream, to, from, copy->WidthInBytes, copy->Height);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char uc, size_t n, CUstream stream) {
  return driver_call("cuMemsetD8Async", [&] {
    current_context();
    if (n == 0) return;
    device_row(dst).check(n, 1, CUDA_ERROR_INVALID_VALUE);
    enqueue(stream, [=] {
      device_row(dst).check(n, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
      std::memset(address(dst), uc, n);
    });
  });
}

}  // extern "C"
