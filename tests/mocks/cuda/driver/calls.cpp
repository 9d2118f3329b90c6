// Counts calls and names their statuses.

#include <string>

#include "driver/driver.h"

namespace mock {
namespace {

long long add_to_count(const char* name, int calls) {
  static auto* const counts = new std::map<std::string, long long>;
  const std::scoped_lock lock(big_lock());
  return (*counts)[name] += calls;
}

const char* name_of(CUresult status) {
  switch (status) {
    MOCK_NAME(CUDA_SUCCESS);
    MOCK_NAME(CUDA_ERROR_INVALID_VALUE);
    MOCK_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    MOCK_NAME(CUDA_ERROR_NOT_INITIALIZED);
    MOCK_NAME(CUDA_ERROR_NO_DEVICE);
    MOCK_NAME(CUDA_ERROR_INVALID_DEVICE);
    MOCK_NAME(CUDA_ERROR_INVALID_IMAGE);
    MOCK_NAME(CUDA_ERROR_INVALID_CONTEXT);
    MOCK_NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
    MOCK_NAME(CUDA_ERROR_INVALID_HANDLE);
    MOCK_NAME(CUDA_ERROR_ILLEGAL_STATE);
    MOCK_NAME(CUDA_ERROR_NOT_FOUND);
    MOCK_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    MOCK_NAME(CUDA_ERROR_LAUNCH_FAILED);
    MOCK_NAME(CUDA_ERROR_NOT_SUPPORTED);
    MOCK_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    MOCK_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    MOCK_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    MOCK_NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    MOCK_NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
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

long long mock_count(const char* name) { return add_to_count(name, 0); }

}  // namespace mock

using namespace mock;

extern "C" {

CUresult cuGetErrorName(CUresult error, const char** pStr) {
  return describe("cuGetErrorName", error, pStr);
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  return describe("cuGetErrorString", error, pStr);
}

}  // extern "C"
