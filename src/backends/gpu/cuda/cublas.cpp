#include "backends/gpu/cuda/api.h"
#include "backends/gpu/cuda/libraries.h"
#include "base/text.h"

// Matrix products through cuBLASLt. Its matrices are column-major, so a row-major one is its own
// transpose there, and left x right is asked for as right x left.

namespace plait::gpu::cuda {
namespace {

/// NVIDIA recommends this much for Hopper, and less for earlier GPUs.
constexpr uint64_t workspace_limit = uint64_t{32} << 20;

void check_cublas(int status) {
  if (status != 0) fail<Declined>("cuBLASLt failed: {}", cublas().cublasLtGetStatusString(status));
}

template <class T>
void set_attribute(int (*set)(void*, int, const void*, size_t), const Handle& handle, int which,
                   T value) {
  check_cublas(set(handle.get(), which, static_cast<const void*>(&value), sizeof(T)));
}

int cublas_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

/// An operand [batch, rows, columns] as it lies in memory.
struct ColumnMajor {
  explicit ColumnMajor(const Strided& operand)
      : is_transposed(operand.sizes[2] > 1 && operand.strides[2] != 1),
        length(operand.sizes[is_transposed ? 1 : 2]),
        lines(operand.sizes[is_transposed ? 2 : 1]),
        pitch(lines == 1 ? length : operand.strides[is_transposed ? 2 : 1]),
        is_valid((length == 1 || operand.strides[is_transposed ? 1 : 2] == 1) && pitch >= length &&
                 operand.strides[0] >= 0 &&
                 std::max({lines, pitch, operand.sizes[0]}) <= INT32_MAX) {}

  bool is_transposed;
  int64_t length;
  int64_t lines;
  int64_t pitch;
  bool is_valid;
};

Handle layout_of(const Strided& operand) {
  const Cublas& api = cublas();
  const ColumnMajor matrix(operand);
  if (!matrix.is_valid) throw Declined("cuBLASLt cannot read such strides");
  void* made = nullptr;
  check_cublas(api.cublasLtMatrixLayoutCreate(&made, cublas_type(operand.dtype), matrix.length,
                                              matrix.lines, matrix.pitch));
  Handle layout(made, api.cublasLtMatrixLayoutDestroy);
  if (operand.sizes[0] == 1) return layout;
  const auto set = api.cublasLtMatrixLayoutSetAttribute;
  set_attribute(set, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                static_cast<int32_t>(operand.sizes[0]));
  set_attribute(set, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.strides[0]);
  return layout;
}

/// Gives the alignment that every matrix of the batch has.
uint32_t promised_alignment(const Strided& operand) {
  return std::gcd(operand.alignment(),
                  operand.sizes[0] == 1 ? 0 : operand.strides[0] * byte_width(operand.dtype));
}

class MatmulPlan : public LibraryPlan {
 public:
  MatmulPlan(void* library, const LibraryCall& call, const std::vector<Strided>& operands,
             bool allows_tf32)
      : library_(library),
        has_bias_(call.has_bias),
        is_double_(operands[0].dtype == DType::Float64),
        left_(layout_of(operands[0])),
        right_(layout_of(operands[1])),
        result_(layout_of(operands.back())) {
    const bool is_reduced = allows_tf32 && operands[0].dtype == DType::Float32;
    const int arithmetic = is_reduced ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    void* made = nullptr;
    check_cublas(api_.cublasLtMatmulDescCreate(&made, is_double_ ? CUBLAS_COMPUTE_64F : arithmetic,
                                               is_double_ ? CUDA_R_64F : CUDA_R_32F));
    product_.reset(made);
    const auto operation = [&](int n) {
      return ColumnMajor(operands[n]).is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, operation(1));
    describe(CUBLASLT_MATMUL_DESC_TRANSB, operation(0));
    if (has_bias_) describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    point_at_bias(operands);
    choose_algorithm(operands);
  }

  int64_t workspace_bytes() const override { return static_cast<int64_t>(choice_.workspace_bytes); }

  void enqueue(const std::vector<Strided>& operands, std::byte* workspace, void* stream) override {
    static constexpr std::array<float, 2> floats{0, 1};
    static constexpr std::array<double, 2> doubles{0, 1};
    const auto number = [&](int n) {
      return is_double_ ? static_cast<const void*>(&doubles[n]) : &floats[n];
    };
    point_at_bias(operands);
    std::byte* result = operands.back().address;
    check_cublas(api_.cublasLtMatmul(
        library_, product_.get(), number(1), operands[1].address, right_.get(), operands[0].address,
        left_.get(), number(0), result, result_.get(), result, result_.get(), &choice_.algorithm,
        workspace, choice_.workspace_bytes, stream));
  }

 private:
  void choose_algorithm(const std::vector<Strided>& operands) {
    void* made = nullptr;
    check_cublas(api_.cublasLtMatmulPreferenceCreate(&made));
    const Handle wishes(made, api_.cublasLtMatmulPreferenceDestroy);
    const auto wish = [&](int which, auto value) {
      set_attribute(api_.cublasLtMatmulPreferenceSetAttribute, wishes, which, value);
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit);
    // The other ways to add up the parts of a split sum round them to the result's type.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, promised_alignment(operands[1]));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, promised_alignment(operands[0]));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, promised_alignment(operands.back()));
    // cuBLASLt reads a bias in vectors as wide as those that it writes.
    const uint32_t of_bias = has_bias_ ? operands[2].alignment() : 0;
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
         std::gcd(promised_alignment(operands.back()), of_bias));
    int found = 0;
    const int status = api_.cublasLtMatmulAlgoGetHeuristic(
        library_, product_.get(), right_.get(), left_.get(), result_.get(), result_.get(),
        wishes.get(), 1, &choice_, &found);
    if (status != 0 || found <= 0 || choice_.status != 0)
      throw Declined("cuBLASLt has no algorithm for it");
  }

  template <class T>
  void describe(int which, T value) {
    set_attribute(api_.cublasLtMatmulDescSetAttribute, product_, which, value);
  }

  void point_at_bias(const std::vector<Strided>& operands) {
    if (has_bias_) describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[2].address);
  }

  const Cublas& api_ = cublas();
  void* library_;
  const bool has_bias_;
  const bool is_double_;
  const Handle left_;
  const Handle right_;
  const Handle result_;
  Handle product_{nullptr, api_.cublasLtMatmulDescDestroy};
  MatmulHeuristic choice_{};
};

}  // namespace

Planner open_cublas() {
  void* handle = nullptr;
  check_cublas(cublas().cublasLtCreate(&handle));
  return [handle](const LibraryCall& call, const std::vector<Strided>& operands, bool allows_tf32) {
    return std::make_unique<MatmulPlan>(handle, call, operands, allows_tf32);
  };
}

}  // namespace plait::gpu::cuda
