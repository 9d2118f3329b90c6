#pragma once

#include <array>
#include <cstdint>

#include "platform/shared_library.h"

// What Plait uses of the CUDA driver, NVRTC, cuBLASLt and cuDNN. It is declared here so that the
// build needs no toolkit. Where there is one, a test checks each line against its headers.
//
// Handles are `void*` and enumerations `int`. A result of 0 is success.

#define PLAIT_DRIVER_CONSTANTS(X)                     \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                      \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(CU_STREAM_NON_BLOCKING, 1)                        \
  X(CU_EVENT_DISABLE_TIMING, 2)                       \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                \
  X(CU_MEMORYTYPE_DEVICE, 2)

#define PLAIT_DRIVER_FUNCTIONS(X)                                                           \
  X(int, cuInit, unsigned)                                                                  \
  X(int, cuDriverGetVersion, int*)                                                          \
  X(int, cuGetErrorString, int, const char**)                                               \
  X(int, cuDeviceGetCount, int*)                                                            \
  X(int, cuDeviceGet, int*, int)                                                            \
  X(int, cuDeviceGetName, char*, int, int)                                                  \
  X(int, cuDeviceGetAttribute, int*, int, int)                                              \
  X(int, cuDeviceTotalMem_v2, size_t*, int)                                                 \
  X(int, cuDevicePrimaryCtxRetain, void**, int)                                             \
  X(int, cuCtxPushCurrent_v2, void*)                                                        \
  X(int, cuCtxPopCurrent_v2, void**)                                                        \
  X(int, cuCtxSynchronize)                                                                  \
  X(int, cuStreamCreate, void**, unsigned)                                                  \
  X(int, cuStreamSynchronize, void*)                                                        \
  X(int, cuStreamWaitEvent, void*, void*, unsigned)                                         \
  X(int, cuEventCreate, void**, unsigned)                                                   \
  X(int, cuEventRecord, void*, void*)                                                       \
  X(int, cuEventDestroy_v2, void*)                                                          \
  X(int, cuMemAlloc_v2, std::byte**, size_t)                                                \
  X(int, cuMemAllocHost_v2, std::byte**, size_t)                                            \
  X(int, cuMemFree_v2, std::byte*)                                                          \
  X(int, cuMemcpyHtoDAsync_v2, std::byte*, const void*, size_t, void*)                      \
  X(int, cuMemcpyDtoHAsync_v2, void*, const std::byte*, size_t, void*)                      \
  X(int, cuMemcpyDtoDAsync_v2, std::byte*, const std::byte*, size_t, void*)                 \
  X(int, cuMemcpy2DAsync_v2, const PitchedCopy*, void*)                                     \
  X(int, cuMemsetD8Async, std::byte*, unsigned char, size_t, void*)                         \
  X(int, cuModuleLoadData, void**, const void*)                                             \
  X(int, cuModuleUnload, void*)                                                             \
  X(int, cuModuleGetFunction, void**, void*, const char*)                                   \
  X(int, cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, void*, void**, void**)                                                        \
  X(int, cuStreamBeginCapture_v2, void*, int)                                               \
  X(int, cuStreamIsCapturing, void*, int*)                                                  \
  X(int, cuStreamEndCapture, void*, void**)                                                 \
  X(int, cuGraphInstantiateWithFlags, void**, void*, unsigned long long)                    \
  X(int, cuGraphLaunch, void*, void*)                                                       \
  X(int, cuGraphDestroy, void*)                                                             \
  X(int, cuGraphExecDestroy, void*)

#define PLAIT_NVRTC_FUNCTIONS(X)                                                        \
  X(int, nvrtcVersion, int*, int*)                                                      \
  X(const char*, nvrtcGetErrorString, int)                                              \
  X(int, nvrtcGetNumSupportedArchs, int*)                                               \
  X(int, nvrtcGetSupportedArchs, int*)                                                  \
  X(int, nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                 \
  X(int, nvrtcDestroyProgram, void**)                                                   \
  X(int, nvrtcCompileProgram, void*, int, const char* const*)                           \
  X(int, nvrtcGetProgramLogSize, void*, size_t*)                                        \
  X(int, nvrtcGetProgramLog, void*, char*)                                              \
  X(int, nvrtcGetCUBINSize, void*, size_t*)                                             \
  X(int, nvrtcGetCUBIN, void*, char*)                                                   \
  X(int, nvrtcGetPTXSize, void*, size_t*)                                               \
  X(int, nvrtcGetPTX, void*, char*)

#define PLAIT_CUBLAS_CONSTANTS(X)                   \
  X(CUDA_R_32F, 0)                                  \
  X(CUDA_R_64F, 1)                                  \
  X(CUDA_R_16F, 2)                                  \
  X(CUDA_R_16BF, 14)                                \
  X(CUBLAS_COMPUTE_32F, 68)                         \
  X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)               \
  X(CUBLAS_COMPUTE_64F, 70)                         \
  X(CUBLAS_OP_N, 0)                                 \
  X(CUBLAS_OP_T, 1)                                 \
  X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                 \
  X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                 \
  X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7)               \
  X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)           \
  X(CUBLASLT_EPILOGUE_BIAS, 4)                      \
  X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)          \
  X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)    \
  X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)  \
  X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)      \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)  \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)  \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)  \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)

#define PLAIT_CUBLAS_FUNCTIONS(X)                                                              \
  X(int, cublasLtCreate, void**)                                                               \
  X(const char*, cublasLtGetStatusString, int)                                                 \
  X(int, cublasLtMatmulDescCreate, void**, int, int)                                           \
  X(int, cublasLtMatmulDescDestroy, void*)                                                     \
  X(int, cublasLtMatmulDescSetAttribute, void*, int, const void*, size_t)                      \
  X(int, cublasLtMatrixLayoutCreate, void**, int, uint64_t, uint64_t, int64_t)                 \
  X(int, cublasLtMatrixLayoutDestroy, void*)                                                   \
  X(int, cublasLtMatrixLayoutSetAttribute, void*, int, const void*, size_t)                    \
  X(int, cublasLtMatmulPreferenceCreate, void**)                                               \
  X(int, cublasLtMatmulPreferenceDestroy, void*)                                               \
  X(int, cublasLtMatmulPreferenceSetAttribute, void*, int, const void*, size_t)                \
  X(int, cublasLtMatmulAlgoGetHeuristic, void*, void*, void*, void*, void*, void*, void*, int, \
    MatmulHeuristic*, int*)                                                                    \
  X(int, cublasLtMatmul, void*, void*, const void*, const void*, void*, const void*, void*,    \
    const void*, const void*, void*, void*, void*, const void*, void*, size_t, void*)

#define PLAIT_CUDNN_CONSTANTS(X)                                        \
  X(CUDNN_DATA_FLOAT, 0)                                                \
  X(CUDNN_DATA_HALF, 2)                                                 \
  X(CUDNN_DATA_BFLOAT16, 9)                                             \
  X(CUDNN_DATA_INT32, 4)                                                \
  X(CUDNN_DATA_BOOLEAN, 11)                                             \
  X(CUDNN_TYPE_HANDLE, 0)                                               \
  X(CUDNN_TYPE_DATA_TYPE, 1)                                            \
  X(CUDNN_TYPE_BOOLEAN, 2)                                              \
  X(CUDNN_TYPE_INT64, 3)                                                \
  X(CUDNN_TYPE_FLOAT, 4)                                                \
  X(CUDNN_TYPE_VOID_PTR, 6)                                             \
  X(CUDNN_TYPE_CONVOLUTION_MODE, 7)                                     \
  X(CUDNN_TYPE_HEUR_MODE, 8)                                            \
  X(CUDNN_TYPE_NUMERICAL_NOTE, 11)                                      \
  X(CUDNN_TYPE_POINTWISE_MODE, 14)                                      \
  X(CUDNN_TYPE_BACKEND_DESCRIPTOR, 15)                                  \
  X(CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 18)                             \
  X(CUDNN_BACKEND_TENSOR_DESCRIPTOR, 17)                                \
  X(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, 0)                              \
  X(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, 1)                            \
  X(CUDNN_BACKEND_MATMUL_DESCRIPTOR, 18)                                \
  X(CUDNN_BACKEND_REDUCTION_DESCRIPTOR, 21)                             \
  X(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10)         \
  X(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11) \
  X(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 13)                   \
  X(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, 19)                      \
  X(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, 22)                   \
  X(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)                        \
  X(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, 4)                             \
  X(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 3)                              \
  X(CUDNN_BACKEND_ENGINE_DESCRIPTOR, 2)                                 \
  X(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)                         \
  X(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, 16)                          \
  X(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 900)                              \
  X(CUDNN_ATTR_TENSOR_DATA_TYPE, 901)                                   \
  X(CUDNN_ATTR_TENSOR_DIMENSIONS, 902)                                  \
  X(CUDNN_ATTR_TENSOR_STRIDES, 903)                                     \
  X(CUDNN_ATTR_TENSOR_UNIQUE_ID, 906)                                   \
  X(CUDNN_ATTR_TENSOR_IS_VIRTUAL, 907)                                  \
  X(CUDNN_ATTR_TENSOR_IS_BY_VALUE, 908)                                 \
  X(CUDNN_ATTR_POINTWISE_MODE, 0)                                       \
  X(CUDNN_ATTR_POINTWISE_MATH_PREC, 1)                                  \
  X(CUDNN_ATTR_POINTWISE_AXIS, 9)                                       \
  X(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, 750)                  \
  X(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, 751)                          \
  X(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, 752)                          \
  X(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, 758)                          \
  X(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, 753)                          \
  X(CUDNN_ATTR_MATMUL_COMP_TYPE, 1500)                                  \
  X(CUDNN_ATTR_OPERATION_MATMUL_ADESC, 1520)                            \
  X(CUDNN_ATTR_OPERATION_MATMUL_BDESC, 1521)                            \
  X(CUDNN_ATTR_OPERATION_MATMUL_CDESC, 1522)                            \
  X(CUDNN_ATTR_OPERATION_MATMUL_DESC, 1523)                             \
  X(CUDNN_ATTR_REDUCTION_OPERATOR, 1600)                                \
  X(CUDNN_ATTR_REDUCTION_COMP_TYPE, 1601)                               \
  X(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, 1610)                         \
  X(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, 1611)                         \
  X(CUDNN_ATTR_OPERATION_REDUCTION_DESC, 1612)                          \
  X(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, 100)                              \
  X(CUDNN_ATTR_CONVOLUTION_CONV_MODE, 101)                              \
  X(CUDNN_ATTR_CONVOLUTION_DILATIONS, 102)                              \
  X(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 103)                         \
  X(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 104)                          \
  X(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 105)                           \
  X(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 106)                           \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 700)                \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 701)                 \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702)            \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, 703)                    \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, 704)                    \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 705)                    \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 712)             \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 713)              \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 714)         \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, 715)                \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, 716)                 \
  X(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 717)                \
  X(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, 800)                              \
  X(CUDNN_ATTR_OPERATIONGRAPH_OPS, 801)                                 \
  X(CUDNN_ATTR_ENGINEHEUR_MODE, 200)                                    \
  X(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)                         \
  X(CUDNN_ATTR_ENGINEHEUR_RESULTS, 202)                                 \
  X(CUDNN_ATTR_ENGINECFG_ENGINE, 300)                                   \
  X(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, 1303)                             \
  X(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, 400)                              \
  X(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401)                       \
  X(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)                      \
  X(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)                           \
  X(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, 1001)                        \
  X(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, 1003)                            \
  X(CUDNN_CROSS_CORRELATION, 1)                                         \
  X(CUDNN_HEUR_MODE_FALLBACK, 2)                                        \
  X(CUDNN_HEUR_MODE_A, 3)                                               \
  X(CUDNN_POINTWISE_ADD, 0)                                             \
  X(CUDNN_POINTWISE_SUB, 9)                                             \
  X(CUDNN_POINTWISE_MUL, 1)                                             \
  X(CUDNN_POINTWISE_DIV, 6)                                             \
  X(CUDNN_POINTWISE_EXP, 13)                                            \
  X(CUDNN_POINTWISE_LOG, 15)                                            \
  X(CUDNN_POINTWISE_GEN_INDEX, 501)                                     \
  X(CUDNN_POINTWISE_CMP_GE, 303)                                        \
  X(CUDNN_POINTWISE_BINARY_SELECT, 601)                                 \
  X(CUDNN_REDUCE_TENSOR_ADD, 0)                                         \
  X(CUDNN_REDUCE_TENSOR_MAX, 3)                                         \
  X(CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0)                                \
  X(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1)                        \
  X(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 2)                \
  X(CUDNN_NUMERICAL_NOTE_FFT, 3)                                        \
  X(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 4)                           \
  X(CUDNN_NUMERICAL_NOTE_WINOGRAD, 5)                                   \
  X(CUDNN_NUMERICAL_NOTE_TYPE_COUNT, 10)

#define PLAIT_CUDNN_FUNCTIONS(X)                                              \
  X(size_t, cudnnGetVersion)                                                  \
  X(const char*, cudnnGetErrorString, int)                                    \
  X(int, cudnnCreate, void**)                                                 \
  X(int, cudnnSetStream, void*, void*)                                        \
  X(int, cudnnBackendCreateDescriptor, int, void**)                           \
  X(int, cudnnBackendDestroyDescriptor, void*)                                \
  X(int, cudnnBackendSetAttribute, void*, int, int, int64_t, const void*)     \
  X(int, cudnnBackendGetAttribute, void*, int, int, int64_t, int64_t*, void*) \
  X(int, cudnnBackendFinalize, void*)                                         \
  X(int, cudnnBackendExecute, void*, void*, void*)

namespace plait::gpu::cuda {

/// CUDA_MEMCPY2D, between two places in a device's memory.
struct PitchedCopy {
  struct Side {
    size_t column = 0;
    size_t row = 0;
    int memory_type = 0;
    const void* host = nullptr;
    const std::byte* device = nullptr;
    void* array = nullptr;
    size_t pitch = 0;
  };

  Side from;
  Side to;
  size_t bytes = 0;
  size_t lines = 0;
};

/// cublasLtMatmulHeuristicResult_t
struct MatmulHeuristic {
  std::array<uint64_t, 8> algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PLAIT_CONSTANT(name, value) constexpr int name = value;
#define PLAIT_FUNCTION(Result, name, ...) Result (*name)(__VA_ARGS__) = library[#name];
// NOLINTEND(bugprone-macro-parentheses)

PLAIT_DRIVER_CONSTANTS(PLAIT_CONSTANT)
PLAIT_CUBLAS_CONSTANTS(PLAIT_CONSTANT)
PLAIT_CUDNN_CONSTANTS(PLAIT_CONSTANT)

struct Driver {
  SharedLibrary library;
  PLAIT_DRIVER_FUNCTIONS(PLAIT_FUNCTION)
};

struct Nvrtc {
  SharedLibrary library;
  PLAIT_NVRTC_FUNCTIONS(PLAIT_FUNCTION)
};

struct Cublas {
  SharedLibrary library;
  PLAIT_CUBLAS_FUNCTIONS(PLAIT_FUNCTION)
};

struct Cudnn {
  SharedLibrary library;
  PLAIT_CUDNN_FUNCTIONS(PLAIT_FUNCTION)
};

#undef PLAIT_CONSTANT
#undef PLAIT_FUNCTION

// Each is opened once, and throws Error with the cause if it cannot be. The driver is started too.
const Driver& driver();
const Nvrtc& nvrtc();
const Cublas& cublas();
const Cudnn& cudnn();

int device_count();
int handle_of(int device_number);
/// 90 for compute capability 9.0.
int capability_of(int device_number);

/// Throws Error with the driver's own message, unless `status` is success.
void check(int status, std::string_view action);

}  // namespace plait::gpu::cuda
