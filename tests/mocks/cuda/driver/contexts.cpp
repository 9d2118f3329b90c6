// Devices, their primary contexts, and each thread's stack of those.

#include <array>

#include "driver/driver.h"

namespace mock {
namespace {

/// The primary context of each device, or null before cuInit succeeds.
std::vector<Context>* contexts = nullptr;

/// The stack has no destructor, so that calls still work while a thread or the process ends.
thread_local std::array<Context*, 64> context_stack;
thread_local size_t context_depth = 0;

Context& context_of(CUdevice device) {
  require(device >= 0 && device < std::ssize(*contexts), CUDA_ERROR_INVALID_DEVICE, nullptr);
  return (*contexts)[device];
}

CUcontext top_context() {
  return context_depth ? reinterpret_cast<CUcontext>(context_stack[context_depth - 1]) : nullptr;
}

int attribute_of_h100(CUdevice_attribute attribute) {
  const auto capability = static_cast<int>(setting("MOCK_CAPABILITY", 90));
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 64 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 228 << 10;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return 1;
    default: throw Refusal{CUDA_ERROR_INVALID_VALUE, "the mock lacks this attribute"};
  }
}

}  // namespace

void require_initialized() {
  require(contexts, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
}

int current_device() { return context_depth ? context_stack[context_depth - 1]->device : -1; }

Context& current_context() {
  require(context_depth, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  Context& context = *context_stack[context_depth - 1];
  require(!context.failure, context.failure, nullptr);
  return context;
}

int64_t memory_bytes() { return setting("MOCK_MEMORY", int64_t{16} << 30); }

}  // namespace mock

using namespace mock;

extern "C" {

CUresult cuInit(unsigned flags) {
  return call<CUresult>("cuInit", [&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (contexts) return;
    const int64_t devices = setting("MOCK_DEVICES", 1);
    require(devices > 0, CUDA_ERROR_NO_DEVICE, nullptr);
    contexts = new std::vector<Context>(devices);
    for (int device = 0; device < devices; ++device) context_of(device).device = device;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call<CUresult>("cuDriverGetVersion", [&] { give(version, CUDA_VERSION); });
}

CUresult cuDeviceGetCount(int* count) {
  return driver_call("cuDeviceGetCount", [&] { give(count, contexts->size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return driver_call("cuDeviceGet", [&] { give(device, context_of(ordinal).device); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return driver_call("cuDeviceGetName", [&] {
    context_of(device);
    require(name && length > 0, CUDA_ERROR_INVALID_VALUE, "nowhere to put the name");
    std::snprintf(name, length, "Mock H100");
  });
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attribute, CUdevice device) {
  return driver_call("cuDeviceGetAttribute", [&] {
    context_of(device);
    give(pi, attribute_of_h100(attribute));
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return driver_call("cuDeviceTotalMem", [&] {
    context_of(device);
    give(bytes, memory_bytes());
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice device) {
  return driver_call("cuDevicePrimaryCtxRetain", [&] {
    give(pctx, reinterpret_cast<CUcontext>(&context_of(device)));
    context_of(device).retained = true;
  });
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  return driver_call("cuCtxPushCurrent", [&] {
    require(context_depth < context_stack.size(), CUDA_ERROR_INVALID_VALUE, "pushes lack pops");
    for (Context& context : *contexts) {
      if (!context.retained || reinterpret_cast<CUcontext>(&context) != ctx) continue;
      context_stack[context_depth++] = &context;
      return;
    }
    throw Refusal{CUDA_ERROR_INVALID_CONTEXT, "not a retained context"};
  });
}

CUresult cuCtxPopCurrent(CUcontext* pctx) {
  return driver_call("cuCtxPopCurrent", [&] {
    require(context_depth, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (pctx) *pctx = top_context();
    --context_depth;
  });
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  return driver_call("cuCtxGetCurrent", [&] { give(pctx, top_context()); });
}

}  // extern "C"
