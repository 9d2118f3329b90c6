#pragma once

#include "backends/gpu/gpu.h"

namespace plait::gpu::cuda {

/// CUDA C++ with no headers, which NVRTC would have to find and would take long to read.
constexpr Dialect dialect{
    .file_extension = "cu",
    .prelude = R"cuda(typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
template <class T, int N> struct alignas(sizeof(T) * N) Vector { T lane[N]; };
#define as_int __float_as_int
#define as_float __int_as_float
#define as_long __double_as_longlong
#define as_double __longlong_as_double
#define claim_status(status, number) (atomicCAS((int*)(status), 0, (int)(number)) == 0)
__device__ __forceinline__ float widen_half(u16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value));
  return result;
}
__device__ __forceinline__ u16 round_to_half(float value) {
  u16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
  return result;
}
)cuda",
    // Without the second bound, ptxas may spill to fit more blocks on a multiprocessor.
    .kernel_head = R"(extern "C" __global__ void __launch_bounds__({0}, 1) {1})",
    .pointer_parameters = "char* {0}",
    .pointer_statement = "",
    .global = "",
    .shared = "",
    .shared_array = "alignas(16) __shared__ {0} {1}[{2}];",
    .thread = "threadIdx.x",
    .block = "blockIdx.x",
    .barrier = "__syncthreads()",
    .warp_shuffle = "__shfl_xor_sync(0xffffffff, +{0}, {1})",
    .vector_type = "Vector<{0}, {1}>",
    .vector_element = "{0}.lane[{1}]",
};

}  // namespace plait::gpu::cuda
