#include "backends/gpu/cuda/api.h"

#include <mutex>

#include "base/containers.h"
#include "base/text.h"
#include "plait/device.h"
#include "platform/process.h"

// Finds NVIDIA's libraries. One that is loaded already comes first and the wheels' next, because a
// process has room for one library of a name, and PyTorch works only with those of its wheels. Then
// come the loader's own search and a toolkit.

namespace plait::gpu::cuda {
namespace {

namespace fs = std::filesystem;

std::mutex folders_mutex;
std::vector<fs::path> added_folders;

std::vector<fs::path> library_folders() {
  const std::scoped_lock lock(folders_mutex);
  std::vector<fs::path> roots = added_folders;
  // In a Python environment, the wheels lie beside the folder that holds this library.
  if (const auto own = own_library_folder()) roots.push_back(*own / "../nvidia");
  std::vector<fs::path> folders;
  for (const fs::path& root : roots) {
    for (const char* wheel : {"", "cu13/lib", "cuda_nvrtc/lib", "cublas/lib", "cudnn/lib"}) {
      folders.push_back(root / wheel);
    }
  }
  // A toolkit that is named is the only one.
  const fs::path toolkit = environment_variable("CUDA_HOME").value_or("/usr/local/cuda");
  return joined(folders, {loader_search, toolkit / "lib64"});
}

/// A driver serves the toolkits of its own major version, and older ones. CUDA 13 has dropped the
/// GPUs before Turing, so with one of those it is the last resort.
SharedLibrary open_for_driver(const std::string& stem) {
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "tell its version");
  const std::string older = stem + ".so.12";
  const std::string newer = stem + ".so.13";
  if (version < 13000) return SharedLibrary({older}, library_folders());
  const auto is_dropped = [](int number) { return capability_of(number) < 75; };
  if (std::ranges::any_of(sequence(0, device_count()), is_dropped)) {
    if (auto library = SharedLibrary::find({older}, library_folders())) return *std::move(library);
  }
  return SharedLibrary({newer, older}, library_folders());
}

std::string message_for(const Driver& api, int status) {
  const char* message = nullptr;
  api.cuGetErrorString(status, &message);
  return text("{} (error {})", message != nullptr ? message : "unknown", status);
}

Driver start_driver() {
  constexpr int oldest = 12000;
  std::optional<Driver> api;
  try {
    api.emplace(Driver{SharedLibrary({"libcuda.so.1"})});
  } catch (const Error& error) {
    fail<Error>("NVIDIA's driver is not installed: {}", error.what());
  }
  if (const int status = api->cuInit(0); status != 0) {
    fail<Error>("NVIDIA's driver did not start: {}", message_for(*api, status));
  }
  if (int version = 0; api->cuDriverGetVersion(&version) != 0 || version < oldest) {
    fail<Error>("NVIDIA's driver is for CUDA {}, and Plait needs {} or later", version / 1000,
                oldest / 1000);
  }
  return *std::move(api);
}

Nvrtc open_nvrtc() {
  try {
    Nvrtc api{open_for_driver("libnvrtc")};
    // NVRTC asks the loader for its builtins by name, and the loader does not know a wheel's
    // folder.
    int major = 0;
    int minor = 0;
    api.nvrtcVersion(&major, &minor);
    SharedLibrary::find({text("libnvrtc-builtins.so.{}.{}", major, minor)}, {api.library.folder()});
    return api;
  } catch (const Error& error) {
    fail<Error>("NVRTC is not installed, from a CUDA toolkit or the wheel nvidia-cuda-nvrtc: {}",
                error.what());
  }
}

}  // namespace

// The libraries are never destroyed, since tensors with static lifetimes may be freed last of all.

const Driver& driver() {
  static const auto* const api = new Driver(start_driver());
  return *api;
}

const Nvrtc& nvrtc() {
  static const auto* const api = new Nvrtc(open_nvrtc());
  return *api;
}

const Cublas& cublas() {
  static const auto* const api = new Cublas{open_for_driver("libcublasLt")};
  return *api;
}

const Cudnn& cudnn() {
  // cuDNN asks the loader for these two by name, and ends the process if they are not there.
  nvrtc();
  cublas();
  static const auto* const api = new Cudnn{SharedLibrary({"libcudnn.so.9"}, library_folders())};
  return *api;
}

int device_count() {
  int present = 0;
  check(driver().cuDeviceGetCount(&present), "count its devices");
  return present;
}

int handle_of(int device_number) {
  int handle = 0;
  check(driver().cuDeviceGet(&handle, device_number), "find a device");
  return handle;
}

int capability_of(int device_number) {
  const auto attribute = [&](int which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, handle_of(device_number)),
          "describe a device");
    return value;
  };
  return attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

void check(int status, std::string_view action) {
  if (status != 0) fail<Error>("CUDA could not {}: {}", action, message_for(driver(), status));
}

}  // namespace plait::gpu::cuda

bool plait::is_cuda_installed() {
  return SharedLibrary::find({"libcuda.so.1"}) &&
         SharedLibrary::find({"libnvrtc.so.13", "libnvrtc.so.12"}, gpu::cuda::library_folders());
}

void plait::add_library_folder(const std::filesystem::path& folder) {
  const std::scoped_lock lock(gpu::cuda::folders_mutex);
  gpu::cuda::added_folders.push_back(folder);
}
