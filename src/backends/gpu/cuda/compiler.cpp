#include <memory>

#include "backends/gpu/cuda/api.h"
#include "backends/gpu/cuda/device.h"
#include "base/containers.h"
#include "base/text.h"
#include "plait/error.h"

namespace plait::gpu::cuda {
namespace {

void check_nvrtc(int status, std::string_view action) {
  if (status != 0)
    fail<Error>("NVRTC could not {}: {}", action, nvrtc().nvrtcGetErrorString(status));
}

std::string read_product(void* program, int (*measure)(void*, size_t*), int (*read)(void*, char*)) {
  size_t size = 0;
  check_nvrtc(measure(program, &size), "give its result");
  std::string bytes(size, '\0');
  check_nvrtc(read(program, bytes.data()), "give its result");
  return bytes;
}

}  // namespace

void CudaDevice::choose_architecture() {
  const Nvrtc& api = nvrtc();
  int major = 0;
  int minor = 0;
  int known_count = 0;
  check_nvrtc(api.nvrtcVersion(&major, &minor), "tell its version");
  check_nvrtc(api.nvrtcGetNumSupportedArchs(&known_count), "list its targets");
  std::vector<int> known(known_count);
  check_nvrtc(api.nvrtcGetSupportedArchs(known.data()), "list its targets");
  std::erase_if(known, [&](int other) { return other > capability_; });
  if (known.empty()) {
    fail<Error>("NVRTC {}.{} is too new for compute capability {}.{}", major, minor,
                capability_ / 10, capability_ % 10);
  }
  gives_cubins_ = contains(known, capability_);
  architecture_ =
      text("--gpu-architecture={}_{}", gives_cubins_ ? "sm" : "compute", std::ranges::max(known));
  compiler_identity_ =
      text("NVRTC {}.{} in {}, {}", major, minor, api.library.folder().string(), architecture_);
}

std::string CudaDevice::compile(const std::string& source) const {
  const Nvrtc& api = nvrtc();
  void* program = nullptr;
  check_nvrtc(api.nvrtcCreateProgram(&program, source.c_str(), "plait.cu", 0, nullptr, nullptr),
              "take a kernel's source");
  const std::unique_ptr<void*, decltype(api.nvrtcDestroyProgram)> owner(&program,
                                                                        api.nvrtcDestroyProgram);
  // A value that is computed twice must have the same bits, so only the kernel says where to fuse.
  const std::array options{architecture_.c_str(), "--fmad=false"};
  if (const int status = api.nvrtcCompileProgram(program, count(options), options.data());
      status != 0) {
    fail<Error>("NVRTC could not compile a kernel: {}\n{}", api.nvrtcGetErrorString(status),
                read_product(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  }
  return gives_cubins_ ? read_product(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
                       : read_product(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX);
}

}  // namespace plait::gpu::cuda
