// Counts calls and names their statuses.

#include <string>

#include "driver/driver.h"

namespace stand_in {
namespace {

long long add_to_count(const char* name, int calls) {
  static auto* const counts = new std::map<std::string, long long>;
  const std::scoped_lock lock(big_lock());
  return (*counts)[name] += calls;
}

const char* name_of(CUresult status) {
  switch (status) {
    STAND_IN_NAME(CUDA_SUCCESS);
    STAND_IN_NAME(CUDA_ERROR_INVALID_VALUE);
    STAND_IN_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    STAND_IN_NAME(CUDA_ERROR_NOT_INITIALIZED);
    STAND_IN_NAME(CUDA_ERROR_NO_DEVICE);
    STAND_IN_NAME(CUDA_ERROR_INVALID_DEVICE);
    STAND_IN_NAME(CUDA_ERROR_INVALID_IMAGE);
    STAND_IN_NAME(CUDA_ERROR_INVALID_CONTEXT);
    STAND_IN_NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
    STAND_IN_NAME(CUDA_ERROR_INVALID_HANDLE);
    STAND_IN_NAME(CUDA_ERROR_ILLEGAL_STATE);
    STAND_IN_NAME(CUDA_ERROR_NOT_FOUND);
    STAND_IN_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    STAND_IN_NAME(CUDA_ERROR_LAUNCH_FAILED);
    STAND_IN_NAME(CUDA_ERROR_NOT_SUPPORTED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    default: return nullptr;
  }
}

CUresult describe(const char* function, CUresult status, const char** text) {
  return call<CUresult>(function, [&] {
    give(text, name_of(status));
    require(*text, CUDA_ERROR_INVALID_VALUE, "an unknown status");
  });
}

}  // namespace

std::recursive_mutex& big_lock() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

void count_call(const char* name) { add_to_count(name, 1); }

long long stand_in_count(const char* name) { return add_to_count(name, 0); }

}  // namespace stand_in

using namespace stand_in;

extern "C" {

CUresult cuGetErrorName(CUresult error, const char** pStr) {
  return describe("cuGetErrorName", error, pStr);
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  return describe("cuGetErrorString", error, pStr);
}

}  // extern "C"
