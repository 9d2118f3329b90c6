#pragma once

#include "frontends/onnx/operators/translations.h"

// What the predictors of the domain ai.onnx.ml share.

namespace plait::onnx {

/// The first input as [rows, features], in float32 unless `keeps_float64`. A vector is one row.
Tensor feature_rows(const Call& call, bool keeps_float64 = false);

/// An attribute of floats, which is empty if it is not there.
std::vector<double> float_list(Call& call, std::string_view name);
Tensor float32_list(const std::vector<double>& values);
/// An attribute of floats as a float32 matrix of this many rows.
Tensor float_matrix(Call& call, std::string_view name, int64_t rows);

/// A vector of the strings or the integers in whichever of two attributes is set.
Tensor strings_or_integers(Call& call, std::string_view strings, std::string_view integers);

/// These are in ONNX's order.
enum class PostTransform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };
PostTransform read_post_transform(Call& call);
Tensor transform_scores(PostTransform transform, const Tensor& scores);
/// As ONNX Runtime does, this applies only the probit to a single column.
Tensor transform_regression(PostTransform transform, const Tensor& values);
/// Makes two columns of one, which is the second class's probability or else its margin.
Tensor binary_scores(PostTransform transform, const Tensor& column, bool is_probability);

}  // namespace plait::onnx
