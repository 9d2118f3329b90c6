// Loads the images that the mock of NVRTC makes, and launches their kernels.

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <charconv>
#include <cstring>
#include <string>

#include "driver/driver.h"

namespace mock {
namespace {

struct Module {
  Context* context;
  std::shared_ptr<void> library;
};

struct Function {
  std::weak_ptr<Module> module;
  const Kernel* kernel;
  Machine* machine;
};

using Modules = Handles<Module, CUDA_ERROR_INVALID_HANDLE>;
using Functions = Handles<Function, CUDA_ERROR_INVALID_HANDLE>;

std::string shared_object_of(const char* image) {
  char kind[6];
  int architecture = 0;
  long long length = 0;
  require(image && std::sscanf(image, image_header, kind, &architecture, &length) == 3,
          CUDA_ERROR_INVALID_IMAGE, "not an image from the mock of NVRTC");
  const bool ptx = std::strcmp(kind, "ptx") == 0;
  require(ptx ? architecture <= 90 : architecture == 90, CUDA_ERROR_NO_BINARY_FOR_GPU,
          "the image is for another architecture");
  const char* body = std::strchr(image, ';') + 1;
  std::string bytes(body, length);
  for (long long at = 0; ptx && at < length; ++at) {
    std::from_chars(body + 2 * at, body + 2 * at + 2, reinterpret_cast<uint8_t&>(bytes[at]), 16);
  }
  return bytes;
}

std::shared_ptr<void> open_library(const std::string& bytes) {
  std::string path = temporary_pattern();
  const int file = mkstemp(path.data());
  const bool written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  close(file);
  void* library = written ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  unlink(path.c_str());
  require(library, CUDA_ERROR_INVALID_IMAGE, "the image does not load");
  return {library, dlclose};
}

void run_function(const Function& function, unsigned blocks, unsigned threads,
                  const std::vector<unsigned long long>& arguments) {
  require(!function.module.expired(), CUDA_ERROR_LAUNCH_FAILED, "a graph outlived its module");
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (function.kernel->signature[at] != 'p' || !arguments[at]) continue;
    require(on_device(std::bit_cast<void*>(arguments[at]), 0), CUDA_ERROR_ILLEGAL_ADDRESS,
            "a kernel has a pointer to the host or to freed memory");
  }
  function.machine->blocks = {blocks};
  function.machine->threads = {threads};
  run_grid(*function.kernel, *function.machine, arguments.data());
}

}  // namespace
}  // namespace mock

using namespace mock;

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driver_call("cuModuleLoadData", [&] {
    Modules::add(module, {&current_context(),
                          open_library(shared_object_of(static_cast<const char*>(image)))});
  });
}

CUresult cuModuleUnload(CUmodule hmod) {
  return driver_call("cuModuleUnload", [&] {
    require(Modules::find(hmod)->context == &current_context(), CUDA_ERROR_INVALID_CONTEXT,
            "a module of another context");
    require_no_capture();
    synchronize_context();
    Modules::remove(hmod);
  });
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name) {
  return driver_call("cuModuleGetFunction", [&] {
    current_context();
    require(name, CUDA_ERROR_INVALID_VALUE, "no name");
    void* library = Modules::find(hmod)->library.get();
    const void* kernel = dlsym(library, (std::string("mock_kernel_") + name).c_str());
    require(kernel, CUDA_ERROR_NOT_FOUND, "the module has no kernel of this name");
    Functions::add(hfunc, {Modules::find(hmod), static_cast<const Kernel*>(kernel),
                           static_cast<Machine*>(dlsym(library, "mock_machine"))});
  });
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream stream, void** kernelParams,
                        void** extra) {
  return driver_call("cuLaunchKernel", [&] {
    const Function function = *Functions::find(f);
    const std::shared_ptr<Module> module = function.module.lock();
    require(module && module->context == &current_context(), CUDA_ERROR_INVALID_HANDLE,
            "the kernel's module is unloaded or of another context");
    const Kernel& kernel = *function.kernel;
    require(gridDimY == 1 && gridDimZ == 1 && blockDimY == 1 && blockDimZ == 1 && !extra,
            CUDA_ERROR_INVALID_VALUE, "the mock takes one axis, and no extra options");
    require(gridDimX >= 1 && gridDimX <= INT32_MAX, CUDA_ERROR_INVALID_VALUE,
            "the grid is empty or too large");
    require(blockDimX >= 1 && blockDimX <= 1024 && blockDimX <= kernel.most_threads,
            CUDA_ERROR_INVALID_VALUE, "the block is empty or beyond its bound");
    require(kernel.shared_end - kernel.shared_begin + sharedMemBytes <= 48 << 10,
            CUDA_ERROR_INVALID_VALUE, "more than 48 KiB of shared memory");
    std::vector<unsigned long long> arguments(std::strlen(kernel.signature));
    for (size_t at = 0; at < arguments.size(); ++at) {
      require(kernelParams && kernelParams[at], CUDA_ERROR_INVALID_VALUE, "a missing argument");
      std::memcpy(&arguments[at], kernelParams[at], sizeof arguments[at]);
    }
    enqueue(stream, [=] { run_function(function, gridDimX, blockDimX, arguments); });
  });
}

}  // extern "C"
