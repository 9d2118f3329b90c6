#include "backends/gpu/opencl/api.h"

#include "base/text.h"
#include "plait/error.h"

namespace plait::gpu::opencl {

const Api& Api::get() {
  static const auto* const api = new Api;
  return *api;
}

bool is_exhaustion(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
         status == CL_OUT_OF_HOST_MEMORY;
}

void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  fail<Error>("OpenCL could not {}: {}error {}", action,
              is_exhaustion(status) ? "out of memory or resources, " : "", status);
}

std::string text_property(cl_device_id device, cl_device_info which) {
  size_t size = 0;
  check(Api::get().clGetDeviceInfo(device, which, 0, nullptr, &size), "describe a device");
  std::string words(size, '\0');
  check(Api::get().clGetDeviceInfo(device, which, size, words.data(), nullptr),
        "describe a device");
  return words.substr(0, words.find('\0'));
}

}  // namespace plait::gpu::opencl
