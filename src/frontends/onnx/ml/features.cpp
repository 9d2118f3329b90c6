#include "frontends/onnx/ml/scores.h"
#include "plait/sorting.h"

// The operators that prepare features, and those on maps.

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
    return float32_list(*list);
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

/// Converters cast a float feature to an integer to look it up. That makes NaN 0, but a missing
/// value is no category.
Tensor category_of(const Tensor& x, const Tensor& categories) {
  Tensor places = position_among(x, categories);
  const Map* step = as<Map>(x);
  if (!is_integer(x.dtype()) || step == nullptr || step->op != MapOp::Cast) return places;
  const Tensor& source = Node::of(x).inputs[0];
  return is_float(source.dtype()) ? where(isnan(source), -1, places) : places;
}

Tensor encode_labels(Call& call, const Tensor& keys, const Tensor& values) {
  if (shape_of(keys) != shape_of(values)) throw FormatError("there must be a value for each key");
  const Tensor table = concat({default_label(call, values.dtype()), values});
  return take(table, category_of(call.input(0), keys) + 1, 0);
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

Results translate_category_mapper(Call& call) {
  const Tensor names = constant_list(call.required<std::vector<std::string>>("cats_strings"));
  const Tensor numbers = constant_list(call.required<Sizes>("cats_int64s"));
  return call.input(0).dtype() == DType::String ? encode_labels(call, names, numbers)
                                                : encode_labels(call, numbers, names);
}

Results translate_one_hot_encoder(Call& call) {
  const Tensor categories = strings_or_integers(call, "cats_strings", "cats_int64s");
  const Tensor& x = call.input(0);
  const Tensor places =
      category_of(x.dtype() == DType::String ? x : cast(x, DType::Int64), categories);
  if (!call.flag("zeros", true)) require(all(places >= 0), "a value is none of the categories");
  return cast(expand_dims(places, -1) == positions(shape_of(categories), 0), DType::Float32);
}

const Tensor& numbers_input(const Call& call, int position) {
  const Tensor& x = call.input(position);
  if (rank_of(x) > 0 && (is_float(x.dtype()) || is_integer(x.dtype()))) return x;
  fail<ArgumentError>("expected a vector or rows of numbers, got {}", type_of(x));
}

/// A vector that has one element, or one for each feature of `x`.
Tensor for_features(const Tensor& values, const Tensor& x, std::string_view name) {
  return broadcast_operand(values, shape_of(x), name);
}

Results translate_scaler(Call& call) {
  Tensor x = numbers_input(call, 0);
  if (x.dtype() != DType::Float64) x = cast(x, DType::Float32);
  const auto parameter = [&](std::string_view name, double usual) {
    const std::vector<double> values = float_list(call, name);
    return for_features(float32_list(values.empty() ? std::vector{usual} : values), x, name);
  };
  const Tensor centered = x - parameter("offset", 0);
  return cast(centered * parameter("scale", 1), DType::Float32);
}

Results translate_imputer(Call& call) {
  const Tensor& x = numbers_input(call, 0);
  const Tensor floats = float32_list(float_list(call, "imputed_value_floats"));
  const Tensor integers = constant_list(call.find<Sizes>("imputed_value_int64s").value_or(Sizes()));
  const Tensor missing_float = to_tensor(call.real("replaced_value_float", 0));
  const Tensor missing_integer = size_value(call.integer("replaced_value_int64", 0));
  const bool has_floats = is_float(x.dtype());
  return where(
      is_same_value(x, cast(has_floats ? missing_float : missing_integer, x.dtype())),
      for_features(cast(has_floats ? floats : integers, x.dtype()), x, "the imputed values"), x);
}

Results translate_normalizer(Call& call) {
  const Tensor x = cast(numbers_input(call, 0), DType::Float32);
  const std::string kind = call.choice("norm", {"MAX", "L1", "L2"});
  const Tensor norm = kind == "MAX"  ? max_over(x, {-1})
                      : kind == "L1" ? sum_over(abs(x), {-1})
                                     : norm_over(x, {-1});
  return x / where(norm == 0, 1, norm);
}

/// Each input is cut or filled up to its stated width.
Results translate_feature_vectorizer(Call& call) {
  const auto widths = call.required<Sizes>("inputdimensions");
  if (widths.empty() || count(widths) != call.input_count() || std::ranges::min(widths) < 0) {
    throw FormatError("inputdimensions must be a width for each input");
  }
  const auto fitted = [&](int position) {
    const Tensor x = cast(numbers_input(call, position), DType::Float32);
    const Tensor rows = rank_of(x) == 1 ? expand_dims(x, 0) : flatten(x, 1);
    return pad_axis(rows, 1, 0, widths[position] - shape_of(rows)[1], scalar_like(x, 0));
  };
  return concat(map_each(sequence(0, count(widths)), fitted), 1);
}

Results translate_zip_map(Call& call) {
  const Tensor keys = strings_or_integers(call, "classlabels_strings", "classlabels_int64s");
  const Tensor rows = feature_rows(call);
  return Value(
      Mapping{keys, with_shape(rows, {shape_of(rows)[0], shape_of(keys)[0]}, "ZipMap", "input")});
}

const Mapping& single_map(const Call& call) {
  const Mapping& map = call.value(0).mapping();
  if (rank_of(map.values) != 1) throw ArgumentError("expected a map, got a sequence of maps");
  return map;
}

/// One row of `width` zeros or empty strings, with each value at its place unless that is outside.
Tensor row_with(const Tensor& values, const Tensor& places, const Expr& width) {
  const Tensor spare = size_value(width);
  const Tensor inside = where((places >= 0) & (places < spare), places, spare);
  const Tensor row = index_put(zeros({width + 1}, values.dtype()), {inside}, values);
  return expand_dims(narrow(row, 0, 0, width), 0);
}

Results translate_dict_vectorizer(Call& call) {
  const auto& [keys, values] = single_map(call);
  const Tensor vocabulary = strings_or_integers(call, "string_vocabulary", "int64_vocabulary");
  return row_with(values, position_among(keys, vocabulary), shape_of(vocabulary)[0]);
}

Results translate_cast_map(Call& call) {
  const auto& [keys, given] = single_map(call);
  if (keys.dtype() != DType::Int64) throw ArgumentError("the keys of the map must be int64");
  constexpr std::array types{DType::Float32, DType::String, DType::Int64};
  const Tensor values =
      cast(given, types[call.enumerator<int>("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})]);
  const int64_t width = call.integer("max_map", 1);
  if (call.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE") {
    return expand_dims(take(values, argsort(keys), 0), 0);
  }
  if (width < 1) throw FormatError("max_map must be positive");
  require(all(keys >= 0), "a key of the map is negative");
  if (values.dtype() != DType::String) return row_with(values, keys, width);
  return where(row_with(ones_like(keys, DType::Bool), keys, width), row_with(values, keys, width),
               constant_list(std::vector<std::string>{"0.f"}));
}

}  // namespace

OperatorTable ml_feature_operators() {
  return {
      {"ai.onnx.ml::ArrayFeatureExtractor", translate_array_feature_extractor},
      {"ai.onnx.ml::Binarizer", translate_binarizer},
      {"ai.onnx.ml::CastMap", translate_cast_map},
      {"ai.onnx.ml::CategoryMapper", translate_category_mapper},
      {"ai.onnx.ml::DictVectorizer", translate_dict_vectorizer},
      {"ai.onnx.ml::FeatureVectorizer", translate_feature_vectorizer},
      {"ai.onnx.ml::Imputer", translate_imputer},
      {"ai.onnx.ml::LabelEncoder", translate_label_encoder},
      {"ai.onnx.ml::Normalizer", translate_normalizer},
      {"ai.onnx.ml::OneHotEncoder", translate_one_hot_encoder},
      {"ai.onnx.ml::Scaler", translate_scaler},
      {"ai.onnx.ml::ZipMap", translate_zip_map},
  };
}

}  // namespace plait::onnx
