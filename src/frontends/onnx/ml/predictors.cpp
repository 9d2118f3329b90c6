#include "frontends/onnx/ml/scores.h"
#include "ops/classical/support_vectors.h"
#include "plait/activations.h"
#include "plait/linear_algebra.h"

// Linear models and support vector machines.

namespace plait::onnx {
namespace {

using namespace ops;

/// The input, which must have as many features as `matrix` has columns.
Tensor features_for(const Call& call, const Tensor& matrix) {
  const Tensor x = feature_rows(call);
  return with_shape(x, {shape_of(x)[0], shape_of(matrix)[1]}, "the model", "input");
}

Tensor linear_scores(Call& call, int64_t columns, const std::vector<double>& intercepts) {
  const Tensor coefficients = float_matrix(call, "coefficients", columns);
  Tensor products = matmul(features_for(call, coefficients), matrix_transpose(coefficients));
  if (intercepts.empty()) return products;
  if (intercepts.size() == 1 || std::ssize(intercepts) == columns) {
    return products + float32_list(intercepts);
  }
  fail<FormatError>("there are {} intercepts for {} scores", intercepts.size(), columns);
}

Results translate_linear_regressor(Call& call) {
  const Tensor values =
      linear_scores(call, call.integer("targets", 1), float_list(call, "intercepts"));
  return transform_regression(read_post_transform(call), values);
}

Results translate_linear_classifier(Call& call) {
  // The attribute says how the model was trained.
  call.ignore("multi_class");
  const Tensor labels = strings_or_integers(call, "classlabels_strings", "classlabels_ints");
  const int64_t classes = shape_of(labels)[0].offset();
  const std::vector<double> intercepts = float_list(call, "intercepts");
  const Tensor scores =
      linear_scores(call, intercepts.empty() ? classes : std::ssize(intercepts), intercepts);
  const PostTransform transform = read_post_transform(call);
  if (shape_of(scores)[1] == 1 && classes == 2) {
    return Tensors{take(labels, cast(flatten(scores) > 0, DType::Int64), 0),
                   binary_scores(transform, scores, /*is_probability=*/true)};
  }
  if (shape_of(scores)[1] != classes)
    throw FormatError("there must be an intercept for each class");
  return Tensors{take(labels, argmax(scores, 1), 0), transform_regression(transform, scores)};
}

SvmKernel read_svm_kernel(Call& call) {
  std::vector<double> parameters = float_list(call, "kernel_params");
  if (!parameters.empty() && parameters.size() != 3) {
    throw FormatError("kernel_params must be gamma, coef0 and degree");
  }
  parameters.resize(3);
  return {call.enumerator<SvmKernel::Kind>("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}),
          parameters[0], parameters[1], parameters[2]};
}

Tensor support_kernels(Call& call, const SvmKernel& kernel, int64_t count) {
  const Tensor vectors = float_matrix(call, "support_vectors", count);
  return kernel(features_for(call, vectors), vectors);
}

/// An attribute of floats that has one for each column of `scores`.
Tensor for_each_score(Call& call, std::string_view name, const Tensor& scores) {
  return with_shape(float32_list(float_list(call, name)), {shape_of(scores)[1]}, "the model", name);
}

Results translate_svm_regressor(Call& call) {
  // ONNX Runtime applies no transform to this one column.
  read_post_transform(call);
  const SvmKernel kernel = read_svm_kernel(call);
  const int64_t vectors = call.integer("n_supports", 0);
  Tensor values = vectors == 0 ? linear_scores(call, 1, {})
                               : matmul(support_kernels(call, kernel, vectors),
                                        float_matrix(call, "coefficients", vectors));
  call.ignore("support_vectors");
  values = values + for_each_score(call, "rho", values);
  return call.flag("one_class") ? cast(where(values > 0, 1, -1), DType::Float32) : values;
}

Results translate_svm_classifier(Call& call) {
  const Tensor labels = strings_or_integers(call, "classlabels_strings", "classlabels_ints");
  const int64_t classes = shape_of(labels)[0].offset();
  const PostTransform transform = read_post_transform(call);
  const SvmKernel kernel = read_svm_kernel(call);
  const Sizes counts = call.find<Sizes>("vectors_per_class").value_or(Sizes());
  if (counts.empty()) {
    const Tensor scores = linear_scores(call, classes, float_list(call, "rho"));
    return Tensors{take(labels, argmax(scores, 1), 0), transform_regression(transform, scores)};
  }
  if (std::ssize(counts) != classes || classes < 2 || std::ranges::min(counts) < 0) {
    throw FormatError("vectors_per_class must be a count for each of at least two classes");
  }
  const int64_t vectors = std::accumulate(counts.begin(), counts.end(), Expr(0)).offset();
  const Tensor kernels = support_kernels(call, kernel, vectors);
  Tensor decisions =
      pairwise_decisions(kernels, float_matrix(call, "coefficients", classes - 1), counts);
  decisions = decisions + for_each_score(call, "rho", decisions);
  const Tensor label = take(labels, argmax(pairwise_wins(decisions, classes), 1), 0);
  if (const std::vector<double> slopes = float_list(call, "prob_a"); !slopes.empty()) {
    const Tensor logits =
        decisions * float32_list(slopes) + for_each_score(call, "prob_b", decisions);
    return Tensors{label,
                   transform_scores(transform, couple_probabilities(sigmoid(-logits), classes))};
  }
  call.ignore("prob_b");
  return Tensors{label, classes == 2
                            ? binary_scores(transform, decisions, transform != PostTransform::None)
                            : transform_scores(transform, decisions)};
}

}  // namespace

OperatorTable ml_predictor_operators() {
  return {
      {"ai.onnx.ml::LinearClassifier", translate_linear_classifier},
      {"ai.onnx.ml::LinearRegressor", translate_linear_regressor},
      {"ai.onnx.ml::SVMClassifier", translate_svm_classifier},
      {"ai.onnx.ml::SVMRegressor", translate_svm_regressor},
  };
}

}  // namespace plait::onnx
