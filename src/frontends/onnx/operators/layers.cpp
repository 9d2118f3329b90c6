#include "frontends/onnx/operators/translations.h"
#include "ops/linalg/linear_algebra.h"
#include "plait/linalg.h"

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

Results translate_gemm(Call& call) {
  // The attribute only promised that the bias needs no broadcast.
  if (call.opset() < 7) call.ignore("broadcast");
  return gemm(call, std::identity());
}

Results translate_einsum(Call& call) {
  call.check_one_element_type();
  return einsum(call.required<std::string>("equation"), call.inputs());
}

Results translate_grouped_matmul(Call& call) {
  return grouped_matmul(call.input(0), call.input(1), call.input(2), call.optional_input(3),
                        call.flag("transB"));
}

}  // namespace

Tensor gemm(Call& call, const std::function<Tensor(const Tensor&)>& convert) {
  call.check_one_element_type();
  const auto operand = [&](int position, std::string_view transposed) {
    const bool may_have_any_rank = position == 0 && call.opset() >= 29;
    const Tensor x = convert(may_have_any_rank ? call.input(0) : input_of_rank(call, position, 2));
    return call.flag(transposed) && rank_of(x) > 1 ? matrix_transpose(x) : x;
  };
  Tensor product =
      scaled(matmul(operand(0, "transA"), operand(1, "transB")), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) return product;
  return product + broadcast_to(scaled(convert(call.input(2)), beta), shape_of(product));
}

OperatorTable layer_operators() {
  return {
      {"Det",
       [](Call& call) {
         check_floats(call.input(0), "determinant");
         return linalg::det(call.input(0));
       }},
      {"Einsum", translate_einsum},
      {"Gemm", translate_gemm},
      {"GroupedMatMul", translate_grouped_matmul},
      {"MatMul", translate_matmul},
  };
}

}  // namespace plait::onnx
