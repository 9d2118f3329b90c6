#include "base/text.h"
#include "onnx/operators.h"
#include "ops/elementwise.h"
#include "ops/linear_algebra.h"
#include "ops/normalization.h"
#include "ops/views.h"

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

/// Before opset 13, all the axes from `axis` on were taken as one.
Translation along_axis(Tensor (*function)(const Tensor&, int64_t)) {
  return [function](Call& call) {
    const Tensor& x = call.input(0);
    if (call.opset() >= 13) return function(x, call.integer("axis", -1));
    const Shape& shape = shape_of(x);
    const int axis = normalize_axis(call.integer("axis", 1), rank_of(x), "softmax");
    const Shape rows = joined(part(shape, 0, axis), {element_count(part(shape, axis, rank_of(x)))});
    return reshape(function(reshape(x, rows), -1), shape);
  };
}

Sizes normalized_axes(Call& call) {
  const int rank = rank_of(call.input(0));
  // Statistics are always at least float32, which is what this asks for by default.
  if (call.integer("stash_type", 1) != 1) throw UnsupportedError("only stash_type 1 is supported");
  const std::vector<int> axes =
      sequence(normalize_axis(call.integer("axis", -1), rank, "norm"), rank);
  return {axes.begin(), axes.end()};
}

Results layer_norm(Call& call) {
  const Tensor& x = call.input(0);
  const auto [value, mean, inverse_deviation] =
      standardize(x, normalized_axes(call), call.real("epsilon", 1e-5F));
  Tensor result = value * broadcast_to(call.input(1), shape_of(x));
  if (call.has_input(2)) result = result + broadcast_to(call.input(2), shape_of(x));
  return Tensors{result, cast(mean, DType::Float32), cast(inverse_deviation, DType::Float32)};
}

Results rms_norm(Call& call) {
  const Tensor& x = call.input(0);
  const Tensor value = rms_normalize(x, normalized_axes(call), call.real("epsilon", 1e-5F));
  return cast(value, call.input(1).dtype()) * broadcast_to(call.input(1), shape_of(x));
}

}  // namespace

OperatorTable layer_operators() {
  return {
      {"Gemm", gemm},
      {"LayerNormalization", layer_norm},
      {"LogSoftmax", along_axis(log_softmax)},
      {"MatMul", translate_matmul},
      {"RMSNormalization", rms_norm},
      {"Softmax", along_axis(softmax)},
  };
}

}  // namespace plait::onnx
