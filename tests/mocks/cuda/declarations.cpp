#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <cstddef>
#include <type_traits>

#include "backends/gpu/cuda/api.h"

// This file compiles only if Plait's declarations of NVIDIA's libraries agree with their headers.

namespace {

namespace own = plait::gpu::cuda;

/// Whether a call passes the two types alike. Pointers to numbers must point to like types too.
template <class Theirs, class Ours>
constexpr bool is_passed_alike() {
  using Pointee = std::remove_pointer_t<Ours>;
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs> &&
                (std::is_arithmetic_v<Pointee> || std::is_pointer_v<Pointee> ||
                 std::is_class_v<Pointee>)) {
    return sizeof(Pointee) ==
           sizeof(std::remove_pointer_t<Theirs>);  // NOLINT(bugprone-sizeof-expression)
  } else {
    const bool is_address = std::is_pointer_v<Theirs> || std::is_same_v<Theirs, CUdeviceptr>;
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    return sizeof(Theirs) == sizeof(Ours) && !std::is_floating_point_v<Theirs> &&
           (std::is_pointer_v<Ours> ? is_address : !std::is_pointer_v<Theirs>);
  }
}

template <class Their, class... Theirs, class Our, class... Ours>
constexpr bool agree(Their (* /*theirs*/)(Theirs...), Our (* /*ours*/)(Ours...)) {
  return is_passed_alike<Their, Our>() && (is_passed_alike<Theirs, Ours>() && ...);
}

using own::MatmulHeuristic;
using own::PitchedCopy;

#define CHECK_CONSTANT(name, value) static_assert(static_cast<int>(::name) == own::name);
#define CHECK_FUNCTION(Result, name, ...) \
  static_assert(agree(decltype(&::name){}, std::add_pointer_t<Result(__VA_ARGS__)>{}));

PLAIT_DRIVER_CONSTANTS(CHECK_CONSTANT)
PLAIT_CUBLAS_CONSTANTS(CHECK_CONSTANT)
PLAIT_CUDNN_CONSTANTS(CHECK_CONSTANT)
PLAIT_DRIVER_FUNCTIONS(CHECK_FUNCTION)
PLAIT_NVRTC_FUNCTIONS(CHECK_FUNCTION)
PLAIT_CUBLAS_FUNCTIONS(CHECK_FUNCTION)
PLAIT_CUDNN_FUNCTIONS(CHECK_FUNCTION)

static_assert(offsetof(PitchedCopy, from.memory_type) == offsetof(CUDA_MEMCPY2D, srcMemoryType));
static_assert(offsetof(PitchedCopy, from.device) == offsetof(CUDA_MEMCPY2D, srcDevice));
static_assert(offsetof(PitchedCopy, from.pitch) == offsetof(CUDA_MEMCPY2D, srcPitch));
static_assert(offsetof(PitchedCopy, to.device) == offsetof(CUDA_MEMCPY2D, dstDevice));
static_assert(offsetof(PitchedCopy, bytes) == offsetof(CUDA_MEMCPY2D, WidthInBytes));
static_assert(offsetof(PitchedCopy, lines) == offsetof(CUDA_MEMCPY2D, Height));
static_assert(offsetof(MatmulHeuristic, status) ==
              offsetof(cublasLtMatmulHeuristicResult_t, state));

}  // namespace
