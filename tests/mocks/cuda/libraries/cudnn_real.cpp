// Puts the mock's descriptors to the real cuDNN. Given a description of a GPU in place of a
// handle, that lists engines and compiles their kernels with no GPU present.

#include <dlfcn.h>

#include "libraries/cudnn_backend.h"

namespace mock {
namespace {

/// Opens cuDNN in a linker namespace of its own, where the toolkit's libraries replace the mocks.
void* open_real_cudnn() {
  const auto open = [](Lmid_t space, const std::string& path) {
    void* library = dlmopen(space, path.c_str(), RTLD_NOW);
    require(library, CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED, "a real library does not load");
    return library;
  };
  const std::string nvrtc = MOCK_REAL_NVRTC;
  const std::string toolkit = nvrtc.substr(0, nvrtc.rfind('/'));
  Lmid_t space = 0;
  dlinfo(open(LM_ID_NEWLM, toolkit + "/stubs/libcuda.so"), RTLD_DI_LMID, &space);
  open(space, nvrtc);
  open(space, toolkit + "/libcublasLt.so.13");
  return open(space, MOCK_REAL_CUDNN);
}

void* real_function(const char* name) {
  static void* const library = open_real_cudnn();
  return dlsym(library, name);
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_function(#function))

// The real descriptors are never destroyed, since a test makes few of them.

void succeed(cudnnStatus_t status) { require(status == 0, status, "the real cuDNN refuses"); }

void* create(Kind kind) {
  void* made = nullptr;
  succeed(REAL(cudnnBackendCreateDescriptor)(kind, &made));
  return made;
}

void set_child(void* descriptor, Name name, void* child) {
  succeed(REAL(cudnnBackendSetAttribute)(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                         static_cast<void*>(&child)));
}

/// Reads an attribute into `values`, up to its size, and cuts it to the elements that were found.
template <class T>
std::vector<T> read_real(void* descriptor, Name name, cudnnBackendAttributeType_t type,
                         std::vector<T> values) {
  int64_t found = 0;
  succeed(REAL(cudnnBackendGetAttribute)(descriptor, name, type, std::ssize(values), &found,
                                         static_cast<void*>(values.data())));
  values.resize(std::min(found, std::ssize(values)));
  return values;
}

/// Describes an A100 or an H100 to the real cuDNN.
void* describe_gpu() {
  const bool is_hopper = real_architecture() == 90;
  const std::string json =
      std::string(is_hopper ? R"({"deviceVer": 900, "multiProcessorCount": 132,
                                  "maxSharedMemoryPerBlockOptin": 232448,)"
                            : R"({"deviceVer": 800, "multiProcessorCount": 108,
                                  "maxSharedMemoryPerBlockOptin": 166912,)") +
      R"("deviceName": "NVIDIA", "warpSize": 32, "maxSharedMemoryPerBlock": 49152,
         "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
         "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
         "totalGlobalMem": 85029158912, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000,
         "l2CacheSize": 52428800, "maxBlockSize": [1024, 1024, 64],
         "maxGridSize": [2147483647, 65535, 65535], "supportCoopLaunch": 1, "pciDeviceId": 0,
         "isTccDriver": 0, "cudaDeviceId": 0, "driverVer": 13000})";
  void* gpu = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  succeed(REAL(cudnnBackendSetAttribute)(gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                         CUDNN_TYPE_CHAR, std::ssize(json) + 1, json.c_str()));
  succeed(REAL(cudnnBackendFinalize)(gpu));
  return gpu;
}

void* mirror(const Descriptor& descriptor) {
  void* made = create(descriptor.kind);
  for (const auto& [name, value] : descriptor.attributes) {
    if (value->type == CUDNN_TYPE_HANDLE) continue;
    std::vector<void*> children;
    children.reserve(value->descriptors.size());
    for (const Descriptor& child : value->descriptors) children.push_back(mirror(child));
    const void* elements =
        children.empty() ? value->bytes.data() : static_cast<void*>(children.data());
    const size_t count = value->integers.size() + value->reals.size() + children.size();
    succeed(REAL(cudnnBackendSetAttribute)(made, name, value->type, count, elements));
  }
  if (descriptor.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    set_child(made, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, describe_gpu());
  succeed(REAL(cudnnBackendFinalize)(made));
  return made;
}

}  // namespace

std::vector<RealEngine> real_engines(const Descriptor& heuristics) {
  constexpr int most_suggestions = 256;
  std::vector<void*> configurations(most_suggestions);
  for (void*& place : configurations) place = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  std::vector<RealEngine> engines;
  for (void* configuration : read_real(mirror(heuristics), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                       CUDNN_TYPE_BACKEND_DESCRIPTOR, configurations)) {
    void* engine =
        read_real(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                  std::vector{create(CUDNN_BACKEND_ENGINE_DESCRIPTOR)})[0];
    const auto notes =
        read_real(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                  std::vector<int>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
    engines.push_back({configuration, {notes.begin(), notes.end()}});
  }
  return engines;
}

int64_t real_workspace_bytes(void* configuration) {
  void* plan = create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  set_child(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  set_child(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, describe_gpu());
  const cudnnStatus_t status = REAL(cudnnBackendFinalize)(plan);
  // An engine that compiles its kernel gets as far as loading it, which does need a GPU.
  if (status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER) return 0;
  require(status == 0, status, nullptr);
  return read_real(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                   Integers(1))[0];
}

#undef REAL

}  // namespace mock
