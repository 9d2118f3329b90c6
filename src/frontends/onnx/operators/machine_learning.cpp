#include "base/text.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/keys.h"
#include "frontends/onnx/operators/translations.h"
#include "ops/core/core.h"

namespace plait::onnx {
namespace {

using namespace ops;

Results translate_array_feature_extractor(Call& call) {
  const Tensor& x = call.input(0);
  return take(rank_of(x) == 1 ? expand_dims(x, 0) : x, flatten(call.input(1)), -1);
}

Results translate_binarizer(Call& call) {
  return through_floats(call.input(0), [&](const Tensor& x) {
    return cast(x > call.real("threshold", 0), x.dtype());
  });
}

/// The keys or the values, from whichever of their attributes is set.
Tensor label_list(Call& call, const std::string& name) {
  if (const auto list = call.find<Tensor>(name + "_tensor")) {
    if (rank_of(*list) == 1) return *list;
    fail<FormatError>("{}_tensor must be a vector, not {}", name, type_of(*list));
  }
  if (const auto list = call.find<Sizes>(name + "_int64s")) return constant_list(*list);
  if (const auto list = call.find<std::vector<double>>(name + "_floats")) {
    return constant_list(map_each(*list, [](double x) { return static_cast<float>(x); }));
  }
  return constant_list(call.required<std::vector<std::string>>(name + "_strings"));
}

/// A vector of one element.
Tensor default_label(Call& call, DType dtype) {
  const std::string word = call.find<std::string>("default_string").value_or("_Unused");
  const int64_t whole = call.integer("default_int64", -1);
  const double number = call.real("default_float", -0.0);
  if (const auto given = call.find<Tensor>("default_tensor")) {
    if (given->dtype() == dtype) return reshape(*given, {1});
    throw FormatError("default_tensor must have the element type of the values");
  }
  if (dtype == DType::String) return constant_list(std::vector{word});
  return cast(is_float(dtype) ? constant_list(std::vector{number}) : size_list({whole}), dtype);
}

Tensor encode_labels(Call& call, const Tensor& keys, const Tensor& values) {
  if (shape_of(keys) != shape_of(values)) throw FormatError("there must be a value for each key");
  const Tensor table = concat({default_label(call, values.dtype()), values});
  return take(table, position_among(call.input(0), keys) + 1, 0);
}

Results translate_label_encoder(Call& call) {
  if (call.opset() >= 2) {
    const Tensor keys = label_list(call, "keys");
    return encode_labels(call, keys, label_list(call, "values"));
  }
  const Tensor names = constant_list(call.required<std::vector<std::string>>("classes_strings"));
  const Tensor numbers = positions(shape_of(names), 0);
  return call.input(0).dtype() == DType::String ? encode_labels(call, names, numbers)
                                                : encode_labels(call, numbers, names);
}

}  // namespace

OperatorTable machine_learning_operators() {
  return {
      {"ai.onnx.ml::ArrayFeatureExtractor", translate_array_feature_extractor},
      {"ai.onnx.ml::Binarizer", translate_binarizer},
      {"ai.onnx.ml::LabelEncoder", translate_label_encoder},
      {"ai.onnx.ml::TreeEnsemble", translate_tree_ensemble},
  };
}

}  // namespace plait::onnx
