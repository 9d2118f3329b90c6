#include "frontends/onnx/ml/scores.h"

#include <numbers>

#include "plait/activations.h"
#include "plait/layers.h"

namespace plait::onnx {

using namespace ops;

Tensor feature_rows(const Call& call, bool keeps_float64) {
  const Tensor& x = call.input(0);
  if ((!is_float(x.dtype()) && !is_integer(x.dtype())) || rank_of(x) < 1 || rank_of(x) > 2) {
    fail<ArgumentError>("expected numbers as [rows, features], got {}", type_of(x));
  }
  return cast(rank_of(x) == 1 ? expand_dims(x, 0) : x,
              keeps_float64 && x.dtype() == DType::Float64 ? x.dtype() : DType::Float32);
}

std::vector<double> float_list(Call& call, std::string_view name) {
  return call.find<std::vector<double>>(name).value_or(std::vector<double>());
}

Tensor float32_list(const std::vector<double>& values) {
  return constant_list(map_each(values, [](double x) { return static_cast<float>(x); }));
}

Tensor float_matrix(Call& call, std::string_view name, int64_t rows) {
  const std::vector<double> values = float_list(call, name);
  if (rows < 1 || values.empty() || std::ssize(values) % rows != 0) {
    fail<FormatError>("the attribute {} has {} numbers, which are not {} rows", quote(name),
                      values.size(), rows);
  }
  return reshape(float32_list(values), {rows, std::ssize(values) / rows});
}

Tensor strings_or_integers(Call& call, std::string_view strings, std::string_view integers) {
  const auto words =
      call.find<std::vector<std::string>>(strings).value_or(std::vector<std::string>());
  const Sizes numbers = call.find<Sizes>(integers).value_or(Sizes());
  if (words.empty() == numbers.empty()) {
    fail<FormatError>("expected either the attribute {} or {}", quote(strings), quote(integers));
  }
  return words.empty() ? constant_list(numbers) : constant_list(words);
}

PostTransform read_post_transform(Call& call) {
  return call.enumerator<PostTransform>("post_transform",
                                        {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Tensor transform_scores(PostTransform transform, const Tensor& scores) {
  switch (transform) {
    case PostTransform::None: break;
    case PostTransform::Softmax: return softmax(scores);
    case PostTransform::Logistic: return sigmoid(scores);
    case PostTransform::SoftmaxZero:
      // This is the softmax that leaves zeros out, with ONNX Runtime's measure of zero.
      return softmax(where(abs(scores) <= 1e-7, -infinity, scores));
    case PostTransform::Probit: return erfinv(scores * 2 - 1) * std::numbers::sqrt2;
  }
  return scores;
}

Tensor transform_regression(PostTransform transform, const Tensor& values) {
  const bool is_ignored = shape_of(values)[1] == 1 && transform != PostTransform::Probit;
  return is_ignored ? values : transform_scores(transform, values);
}

Tensor binary_scores(PostTransform transform, const Tensor& column, bool is_probability) {
  const bool is_logistic = transform == PostTransform::Logistic;
  const Tensor other = is_probability && !is_logistic ? 1 - column : -column;
  const Tensor both = where(positions({2}, 0) == 0, other, column);
  return is_logistic || transform == PostTransform::Probit ? transform_scores(transform, both)
                                                           : both;
}

}  // namespace plait::onnx
