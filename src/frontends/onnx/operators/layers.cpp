#include "base/text.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/reader.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"

namespace plait::onnx {
namespace {

using namespace ops;

Tensor scaled(const Tensor& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::Float64) * factor, x.dtype());
}

Results translate_matmul(Call& call) {
  call.check_one_element_type();
  return matmul(call.input(0), call.input(1));
}

Results gemm(Call& call) {
  call.check_one_element_type();
  // It only promised that the bias needs no broadcast.
  if (call.opset() < 7) call.ignore("broadcast");
  const auto operand = [&](int position, std::string_view transposed) {
    const Tensor& matrix = call.input(position);
    const bool may_have_any_rank = position == 0 && call.opset() >= 29;
    if (rank_of(matrix) != 2 && !may_have_any_rank) {
      fail<ArgumentError>("expected a matrix, got {}", type_of(matrix));
    }
    return call.flag(transposed) && rank_of(matrix) > 1 ? swapaxes(matrix, -1, -2) : matrix;
  };
  const Tensor product =
      scaled(matmul(operand(0, "transA"), operand(1, "transB")), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) return product;
  return product + broadcast_to(scaled(call.input(2), beta), shape_of(product));
}

Results translate_einsum(Call& call) {
  call.check_one_element_type();
  return einsum(call.required<std::string>("equation"), call.inputs());
}

Results translate_grouped_matmul(Call& call) {
  return grouped_matmul(call.input(0), call.input(1), call.input(2), call.optional_input(3),
                        call.flag("transB"));
}

Sizes normalized_axes(Call& call) {
  const int rank = rank_of(call.input(0));
  const std::vector<int> axes =
      sequence(normalize_axis(call.integer("axis", -1), rank, "norm"), rank);
  return {axes.begin(), axes.end()};
}

DType norm_stash_type(Call& call) {
  const DType dtype = element_type(call.integer("stash_type", 1));
  if (is_float(dtype)) return dtype;
  fail<ArgumentError>("stash_type must be a float type, not {}", dtype_name(dtype));
}

/// Statistics are always computed in float32 at least, so only a wider type changes the work.
Tensor in_stash_precision(const Tensor& x, DType stash) {
  return stash == DType::Float64 ? cast(x, stash) : x;
}

Results translate_layer_normalization(Call& call) {
  const Tensor& x = float_input(call);
  const DType stash = norm_stash_type(call);
  const auto [value, mean, inverse_deviation] =
      standardize(in_stash_precision(x, stash), normalized_axes(call), call.real("epsilon", 1e-5F));
  Tensor result = cast(value, x.dtype()) * broadcast_to(call.input(1), shape_of(x));
  if (call.has_input(2)) result = result + broadcast_to(call.input(2), shape_of(x));
  return Tensors{result, cast(mean, stash), cast(inverse_deviation, stash)};
}

Results translate_rms_normalization(Call& call) {
  const Tensor x = in_stash_precision(float_input(call), norm_stash_type(call));
  const Tensor value = rms_normalize(x, normalized_axes(call), call.real("epsilon", 1e-5F));
  return cast(value, call.input(1).dtype()) * broadcast_to(call.input(1), shape_of(x));
}

}  // namespace

OperatorTable layer_operators() {
  return {
      {"Det", [](Call& call) { return determinant(call.input(0)); }},
      {"Einsum", translate_einsum},
      {"Gemm", gemm},
      {"GroupedMatMul", translate_grouped_matmul},
      {"LayerNormalization", translate_layer_normalization},
      {"MatMul", translate_matmul},
      {"RMSNormalization", translate_rms_normalization},
  };
}

}  // namespace plait::onnx
