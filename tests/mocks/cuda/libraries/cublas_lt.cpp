// The matrix products of cuBLASLt.

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include <array>

#include "libraries/arrays.h"

namespace mock {
namespace {

constexpr int invalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr int unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr uint64_t wanted_workspace_bytes = 4096;
/// No kernel loads more than this many bytes at once.
constexpr int64_t widest_load_bytes = 16;

struct Library {
  int device;
};

struct Matmul {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  int32_t bias_type = -1;
};

struct Layout {
  cudaDataType_t type;
  int64_t rows, columns, leading;
  int32_t order = CUBLASLT_ORDER_COL, batches = 1;
  int64_t batch_stride = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
};

/// The contents of a cublasLtMatmulAlgo_t.
struct Algorithm {
  /// A digest of the types that the algorithm was chosen for, which is never 0.
  uint64_t fingerprint;
  uint64_t workspace_bytes;
  /// The alignments that the caller promised for A, B, C and D.
  std::array<uint32_t, 4> alignments;
  uint32_t bias_alignment;
};

using Libraries = Handles<Library, CUBLAS_STATUS_NOT_INITIALIZED>;
using Matmuls = Handles<Matmul, invalid>;
using Layouts = Handles<Layout, invalid>;
using Preferences = Handles<Preference, invalid>;

template <class Body>
cublasStatus_t blas_call(const char* name, const Body& body) {
  return call<cublasStatus_t>(name, body);
}

template <class Field>
void assign(Field& field, const void* buffer, size_t bytes) {
  require(buffer && bytes == sizeof field, invalid, "the attribute has another size");
  std::memcpy(static_cast<void*>(&field), buffer, bytes);
}

Type type_of(cudaDataType_t type) {
  switch (type) {
    case CUDA_R_16F: return Type::f16;
    case CUDA_R_16BF: return Type::bf16;
    case CUDA_R_32F: return Type::f32;
    case CUDA_R_64F: return Type::f64;
    default: throw Refusal{unsupported, "the mock lacks this type"};
  }
}

/// Describes the matrices after any transposition, by batch, column and row.
Array array_of(cublasLtMatrixLayout_t handle, int32_t transpose = CUBLAS_OP_N) {
  const Layout& layout = *Layouts::find(handle);
  const bool by_rows = layout.order == CUBLASLT_ORDER_ROW;
  require(by_rows || layout.order == CUBLASLT_ORDER_COL, unsupported, "an order for integers");
  require(transpose >= CUBLAS_OP_N && transpose <= CUBLAS_OP_C, invalid, "a wrong transposition");
  require(layout.rows > 0 && layout.columns > 0 && layout.batches > 0, invalid, "an empty matrix");
  require(layout.leading >= (by_rows ? layout.columns : layout.rows), invalid,
          "a leading dimension is too small");
  require(layout.batch_stride >= 0, unsupported, "a negative stride");
  Array array{type_of(layout.type),
              {layout.batches, layout.columns, layout.rows},
              {layout.batches > 1 ? layout.batch_stride : 0, layout.leading, 1}};
  if (by_rows != (transpose != CUBLAS_OP_N)) std::swap(array.strides[1], array.strides[2]);
  if (transpose != CUBLAS_OP_N) std::swap(array.sizes[1], array.sizes[2]);
  return array;
}

struct Problem {
  Matmul matmul;
  Array a, b, c, d;

  bool has_bias() const { return matmul.epilogue == CUBLASLT_EPILOGUE_BIAS; }
  Array bias() const { return {d.type, {d.sizes[2]}, {1}}; }
  uint64_t fingerprint() const {
    return matmul.compute << 24 | matmul.epilogue << 16 | static_cast<int>(a.type) << 8 |
           static_cast<int>(d.type);
  }
};

bool are_types_supported(const Problem& problem) {
  const Type input = problem.a.type, output = problem.d.type, scale = type_of(problem.matmul.scale);
  if (problem.b.type != input || problem.c.type != output) return false;
  switch (problem.matmul.compute) {
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return scale == Type::f32 && input != Type::f64 && (output == input || output == Type::f32);
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      return scale == Type::f32 && input == scale && output == scale;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
      return scale == Type::f64 && input == scale && output == scale;
    default: return false;
  }
}

Problem problem_of(cublasLtHandle_t library, cublasLtMatmulDesc_t description,
                   const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  require(Libraries::find(library)->device == current_device(), CUBLAS_STATUS_NOT_INITIALIZED,
          "the handle's context is not current");
  const Matmul& matmul = *Matmuls::find(description);
  Problem problem{matmul, array_of(layouts[0], matmul.transpose_a),
                  array_of(layouts[1], matmul.transpose_b), array_of(layouts[2]),
                  array_of(layouts[3])};
  const Integers &a = problem.a.sizes, &b = problem.b.sizes, &d = problem.d.sizes;
  require(a[0] == d[0] && b[0] == d[0], invalid, "the counts of batches differ");
  require(a[2] == d[2] && b[1] == d[1] && a[1] == b[2] && problem.c.sizes == d, invalid,
          "the shapes do not agree");
  require(d[0] == 1 || problem.d.strides[0] != 0, invalid, "the batches of D coincide");
  require(are_types_supported(problem), unsupported, "no product has these types");
  const Layout& output = *Layouts::find(layouts[3]);
  require(Layouts::find(layouts[2])->order == output.order, unsupported, "C and D differ in order");
  if (matmul.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return problem;
  require(problem.has_bias(), unsupported, "the mock lacks this epilogue");
  require(output.order == CUBLASLT_ORDER_COL, unsupported, "a bias needs a column-major D");
  require(matmul.bias_type == -1 || matmul.bias_type == output.type, unsupported,
          "the bias must have the type of D");
  return problem;
}

/// The heuristic judges a bias by the pointer that it sees, so a null one promises the most.
Algorithm algorithm_for(const Problem& problem, const Preference& preference) {
  const uintptr_t bias = reinterpret_cast<uintptr_t>(problem.matmul.bias) | widest_load_bytes;
  return {problem.fingerprint(), std::min(preference.workspace_bytes, wanted_workspace_bytes),
          preference.alignments, 1U << std::countr_zero(bias)};
}

/// The regions that the product touches, where it has pointers for them.
std::vector<Region> checked_regions(const Problem& problem, const Algorithm& algorithm,
                                    const std::array<const void*, 4>& pointers, bool reads_c) {
  const std::array arrays = {&problem.a, &problem.b, &problem.c, &problem.d};
  std::vector<Region> regions;
  for (int at = 0; at < 4; ++at) {
    const int64_t element = bytes_of(arrays[at]->type);
    const int64_t promise = std::max<int64_t>(algorithm.alignments[at], element);
    require(is_aligned(pointers[at], promise), unsupported,
            "a pointer is less aligned than promised");
    require(arrays[at]->strides[0] * element % std::min(promise, widest_load_bytes) == 0,
            unsupported, "a later batch is less aligned than promised");
    if (at != 2 || reads_c) regions.push_back({pointers[at], arrays[at]->span_bytes()});
  }
  require(pointers[3] != pointers[0] && pointers[3] != pointers[1], invalid, "D is also A or B");
  require(pointers[3] != pointers[2] || problem.c == problem.d, invalid,
          "C and D share memory but not a layout");
  if (problem.has_bias()) {
    require(is_aligned(problem.matmul.bias,
                       std::max<int64_t>(algorithm.bias_alignment, bytes_of(problem.d.type))),
            unsupported, "the bias is less aligned than the one that the heuristic saw");
    regions.push_back({problem.matmul.bias, problem.bias().span_bytes()});
  }
  return regions;
}

Values compute(const Problem& problem, double alpha, const void* a, const void* b, double beta,
               const void* c) {
  Values left = problem.a.load(a), right = problem.b.load(b), sums(product(problem.d.sizes));
  if (problem.matmul.compute == CUBLAS_COMPUTE_32F_FAST_TF32) {
    round_to_tf32(left);
    round_to_tf32(right);
  }
  const int64_t columns = problem.d.sizes[1], rows = problem.d.sizes[2], depth = problem.a.sizes[1];
  for (int64_t batch = 0; batch < problem.d.sizes[0]; ++batch) {
    multiply(&right[batch * columns * depth], &left[batch * depth * rows],
             &sums[batch * columns * rows], columns, rows, depth);
  }
  const Values old = beta != 0 ? problem.c.load(c) : Values(sums.size());
  const Values bias = problem.has_bias() ? problem.bias().load(problem.matmul.bias) : Values(rows);
  for (size_t at = 0; at < sums.size(); ++at)
    sums[at] = alpha * sums[at] + beta * old[at] + bias[at % rows];
  return sums;
}

double host_scalar(const Problem& problem, const void* scalar) {
  require(scalar && !on_device(scalar, 1), invalid, "alpha and beta must be on the host");
  return Array{type_of(problem.matmul.scale), {}, {}}.load(scalar)[0];
}

}  // namespace
}  // namespace mock

using namespace mock;

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return blas_call("cublasLtCreate", [&] {
    ask_driver(CUBLAS_STATUS_NOT_INITIALIZED, require_no_capture);
    Libraries::add(handle, {current_device()});
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return blas_call("cublasLtDestroy", [&] { Libraries::remove(handle); });
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  count_call("cublasLtGetStatusString");
  switch (status) {
    MOCK_NAME(CUBLAS_STATUS_SUCCESS);
    MOCK_NAME(CUBLAS_STATUS_NOT_INITIALIZED);
    MOCK_NAME(CUBLAS_STATUS_INVALID_VALUE);
    MOCK_NAME(CUBLAS_STATUS_NOT_SUPPORTED);
    MOCK_NAME(CUBLAS_STATUS_EXECUTION_FAILED);
    default: return "an unknown status";
  }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return blas_call("cublasLtMatmulDescCreate", [&] { Matmuls::add(matmul, {compute, scale}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) {
  return blas_call("cublasLtMatmulDescDestroy", [&] { Matmuls::remove(matmul); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* buffer, size_t size) {
  return blas_call("cublasLtMatmulDescSetAttribute", [&] {
    Matmul& target = *Matmuls::find(matmul);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return assign(target.transpose_a, buffer, size);
      case CUBLASLT_MATMUL_DESC_TRANSB: return assign(target.transpose_b, buffer, size);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(target.epilogue, buffer, size);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(target.bias, buffer, size);
      case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return assign(target.bias_type, buffer, size);
      default: throw Refusal{unsupported, "the mock lacks this attribute"};
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return blas_call("cublasLtMatrixLayoutCreate", [&] {
    Layouts::add(layout, {type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return blas_call("cublasLtMatrixLayoutDestroy", [&] { Layouts::remove(layout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* buffer, size_t size) {
  return blas_call("cublasLtMatrixLayoutSetAttribute", [&] {
    Layout& target = *Layouts::find(layout);
    switch (attribute) {
      case CUBLASLT_MATRIX_LAYOUT_ORDER: return assign(target.order, buffer, size);
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(target.batches, buffer, size);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return assign(target.batch_stride, buffer, size);
      default: throw Refusal{unsupported, "the mock lacks this attribute"};
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return blas_call("cublasLtMatmulPreferenceCreate", [&] { Preferences::add(preference, {}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return blas_call("cublasLtMatmulPreferenceDestroy", [&] { Preferences::remove(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* buffer, size_t size) {
  return blas_call("cublasLtMatmulPreferenceSetAttribute", [&] {
    Preference& target = *Preferences::find(preference);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return assign(target.workspace_bytes, buffer, size);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      return assign(target.reductions, buffer, size);
    const size_t operand = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    require(operand < 4, unsupported, "the mock lacks this attribute");
    assign(target.alignments[operand], buffer, size);
    require(std::has_single_bit(target.alignments[operand]), invalid, "not a power of two");
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t heuristicResults[],
                                              int* count) {
  return blas_call("cublasLtMatmulAlgoGetHeuristic", [&] {
    require(requested > 0 && heuristicResults && count, invalid, "nowhere to put the results");
    *count = 0;
    const Algorithm algorithm =
        algorithm_for(problem_of(handle, operation, {a, b, c, d}), *Preferences::find(preference));
    if (setting("MOCK_DECLINE", 0)) return;
    heuristicResults[0] = {{}, algorithm.workspace_bytes, CUBLAS_STATUS_SUCCESS, 1, {}};
    std::memcpy(&heuristicResults[0].algo, &algorithm, sizeof algorithm);
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t aDesc,
                              const void* b, cublasLtMatrixLayout_t bDesc, const void* beta,
                              const void* c, cublasLtMatrixLayout_t cDesc, void* d,
                              cublasLtMatrixLayout_t dDesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSize, cudaStream_t stream) {
  return blas_call("cublasLtMatmul", [&] {
    const Problem problem = problem_of(handle, computeDesc, {aDesc, bDesc, cDesc, dDesc});
    require(!setting("MOCK_FAIL_LAUNCH", 0), unsupported, nullptr);
    Algorithm algorithm = algorithm_for(problem, {.workspace_bytes = workspaceSize});
    if (algo) std::memcpy(&algorithm, algo, sizeof algorithm);
    require(algorithm.fingerprint == problem.fingerprint(), unsupported,
            "the algorithm is not one for these types and this epilogue");
    require(workspaceSize >= algorithm.workspace_bytes && is_aligned(workspace, 256), invalid,
            "the workspace is too small, or not aligned to 256 bytes");
    const double scale = host_scalar(problem, alpha), keep = host_scalar(problem, beta);
    std::vector<Region> regions = checked_regions(problem, algorithm, {a, b, c, d}, keep != 0);
    regions.push_back({workspace, static_cast<int64_t>(workspaceSize)});
    require_on_device(regions, invalid);
    const Work work = [=] {
      require_on_device(regions, CUDA_ERROR_ILLEGAL_ADDRESS);
      // The workspace is filled before and after the product, so that an overlap with any operand
      // shows.
      std::fill_n(static_cast<char*>(workspace), algorithm.workspace_bytes, '\xff');
      problem.d.store(d, compute(problem, scale, a, b, keep, c));
      std::fill_n(static_cast<char*>(workspace), algorithm.workspace_bytes, '\xff');
    };
    ask_driver(CUBLAS_STATUS_EXECUTION_FAILED, [&] { enqueue(stream, work); });
  });
}

}  // extern "C"
