#pragma once

#include "frontends/onnx/operators.h"
#include "ops/nn/windows.h"
#include "ops/quantization/quantization.h"

// What one family of operators takes from another's file.

namespace plait::onnx {

/// Conv with the attributes of `call`, on operands of any one numeric type.
Tensor convolve(Call& call, const Tensor& x, const Tensor& weight,
                const std::optional<Tensor>& bias);

/// Gemm, on its inputs as `convert` gives them.
Tensor gemm(Call& call, const std::function<Tensor(const Tensor&)>& convert);

/// AveragePool with the attributes of `call`, on floats.
Tensor average_pool(Call& call, const Tensor& x);

Results translate_tf_idf_vectorizer(Call& call);

/// Makes a test, for one thread, of whether a whole UTF-8 string matches a pattern in RE2's syntax.
/// A bad pattern throws FormatError, and a test that takes too many steps throws Error.
std::function<bool(const std::string&)> compile_regular_expression(const std::string& pattern);

/// Gives the longest of the matches that start first, at or after a position, in valid UTF-8.
using Search =
    std::function<std::optional<std::string_view>(std::string_view subject, size_t from)>;
/// As `compile_regular_expression`, for a search.
Search compile_search(const std::string& pattern);
/// Throws ArgumentError unless `subject` is valid UTF-8.
void check_utf8(std::string_view subject);

/// An input that must hold strings.
const Tensor& string_input(const Call& call, int position);
/// Sets an element of a host function's result.
void store_string(const Array& array, int64_t position, std::string string);

/// MaxPool with the attributes of `call`.
Tensor max_pool(Call& call, const Tensor& x);

/// LSTM with the attributes and the other inputs of `call`, on these weights.
Tensors lstm_with_weights(Call& call, const Tensor& input_weights, const Tensor& state_weights);

/// The codes, their scale and their zero point, which are the inputs at these positions.
ops::Quantized quantized_input(const Call& call, int codes_at, int scale_at, int zero_point_at);

Results translate_quantize_linear(Call& call);
Results translate_dequantize_linear(Call& call);
/// QLinearConv, on `x` in place of its first input.
Tensor convolve_quantized(Call& call, const Tensor& x);

/// The attribute `name`, which is `length` copies of `otherwise` if it is missing or empty.
Sizes read_axis_list(Call& call, std::string_view name, int length, int64_t otherwise);

// ONNX Runtime's operators on weights that have a scale for each block of elements.

Results translate_matmul_nbits(Call& call);
Results translate_matmul_bnb4(Call& call);
Results translate_gather_block_quantized(Call& call);

/// An activation function that an attribute names, as in LSTM and FusedGemm. It comes with the
/// default parameters, and has none where it takes none.
struct NamedActivation {
  /// Case does not matter.
  static NamedActivation called(std::string_view name);

  Tensor operator()(const Tensor& x) const {
    return function(x, alpha.value_or(0), beta.value_or(0));
  }

  Tensor (*function)(const Tensor& x, double alpha, double beta) = nullptr;
  std::optional<double> alpha = {};
  /// Selu calls it gamma.
  std::optional<double> beta = {};
};

// What the attention operators share. They all work on [batch, heads, length, size].

/// Takes rank 4 as it is, or splits the heads of [batch, length, heads * size].
Tensor split_heads(const Tensor& x, std::optional<int64_t> heads);
/// Undoes split_heads, which gives [batch, length, heads * size].
Tensor join_heads(const Tensor& x);

/// Applies a rotary embedding to the first `rotated` features of each head. The tables broadcast to
/// [batch, length, rotated / 2].
Tensor rotate_heads(const Tensor& x, const Tensor& cosine, const Tensor& sine, const Expr& rotated,
                    bool interleaved);

Results translate_group_query_attention(Call& call);

// Finding elements in a table of keys.

/// For each element of `x`, the last position in the vector `keys` that holds it, or -1. NaN
/// matches NaN. Keys that are strings must be a constant.
Tensor position_among(const Tensor& x, const Tensor& keys);

/// A constant vector.
template <class Element>
Tensor constant_list(const std::vector<Element>& elements) {
  return Tensor({std::ssize(elements)}, elements);
}

}  // namespace plait::onnx
