#pragma once

#include "backends/gpu/gpu.h"

namespace plait::gpu::opencl {

/// OpenCL C 1.2, with no extension but float64 where there is that. A pointer comes as a buffer and
/// an offset, since the host has no addresses for it.
constexpr Dialect dialect{
    .file_extension = "cl",
    .prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define i8 char
#define u8 uchar
#define i16 short
#define u16 ushort
#define i32 int
#define u32 uint
#define i64 long
#define u64 ulong
#define PASTE(type, lanes) type##lanes
#define VECTOR(type, lanes) PASTE(type, lanes)
#define claim_status(status, number) (atomic_cmpxchg((volatile __global int*)(status), 0, (int)(number)) == 0)
float widen_half(u16 value) { return vload_half(0, (const half*)&value); }
u16 round_to_half(float value) {
  u16 result;
  vstore_half_rte(value, 0, (half*)&result);
  return result;
}
)",
    .kernel_head = "__kernel __attribute__((reqd_work_group_size({0}, 1, 1))) void {1}",
    .pointer_parameters = "__global char* {0}, i64 {0}_offset",
    .pointer_statement = "{0} += {0}_offset;",
    .global = "__global ",
    .shared = "__local ",
    .shared_array = "__local {0} {1}[{2}] __attribute__((aligned(16)));",
    .thread = "get_local_id(0)",
    .block = "get_group_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE)",
    .warp_shuffle = "",
    .vector_type = "VECTOR({0}, {1})",
    .vector_element = "{0}.s{1:x}",
    .overloads_functions = true,
};

}  // namespace plait::gpu::opencl
