#include "frontends/onnx/operators.h"
#include "plait/sorting.h"
#include "trace/staging.h"

namespace plait::onnx {
namespace {

using namespace ops;

Translation gathering(const std::function<Tensor(const Tensor&, const Tensor&, int64_t)>& function,
                      std::string_view attribute) {
  return [=](Call& call) {
    return function(call.input(0), call.input(1), call.integer(attribute, 0));
  };
}

/// Writes updates into a tensor, with a reduction under the name that src/ops has for it.
using ScatterFunction = std::function<Tensor(const Tensor&, const Tensor&, const std::string&)>;

/// The mean fits the element type where the sum may not, so the sum is wider, or in two halves.
Tensor scattered_mean(const Tensor& x, const Tensor& updates, const ScatterFunction& write) {
  if (is_float(x.dtype())) {
    return cast(write(cast(x, DType::Float64), cast(updates, DType::Float64), "mean"), x.dtype());
  }
  if (!is_integer(x.dtype()) || bit_width(x.dtype()) < 64) return write(x, updates, "mean");
  constexpr int64_t low_bits = 0xFFFFFFFF;
  const Tensor high = write(x >> 32, updates >> 32, "add");
  const Tensor low = write(x & low_bits, updates & low_bits, "add");
  const Tensor terms = write(ones_like(x), ones_like(updates), "add");
  return (floor_divide(high, terms) << 32) + floor_divide(((high % terms) << 32) + low, terms);
}

Tensor scatter_as_asked(Call& call, const ScatterFunction& write) {
  const Tensor& x = call.input(0);
  const Tensor& updates = call.input(2);
  const DType dtype = x.dtype();
  if (updates.dtype() != dtype) {
    fail<ArgumentError>("cannot write {} into {}", type_of(updates), type_of(x));
  }
  const std::string name = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "none") return write(x, updates, "assign");
  if (dtype == DType::String || (is_complex(dtype) && name != "add")) {
    fail<UnsupportedError>("the reduction {} is not supported for {}", quote(name),
                           dtype_name(dtype));
  }
  if (name == "mean") return scattered_mean(x, updates, write);
  if (name == "mul") return write(x, updates, dtype == DType::Bool ? "min" : "multiply");
  return write(x, updates, name == "add" && dtype == DType::Bool ? "max" : name);
}

Results translate_scatter_elements(Call& call) {
  const int64_t axis = call.integer("axis", 0);
  return scatter_as_asked(call,
                          [&](const Tensor& x, const Tensor& updates, const std::string& how) {
                            return scatter_elements(x, call.input(1), updates, axis, how);
                          });
}

Results translate_scatter_nd(Call& call) {
  return scatter_as_asked(call,
                          [&](const Tensor& x, const Tensor& updates, const std::string& how) {
                            return scatter_coordinates(x, call.input(1), updates, how);
                          });
}

Results translate_top_k(Call& call) {
  const Tensor& x = call.input(0);
  const Expr k = call.opset() < 10 ? call.required<int64_t>("k") : single_size_input(call, 1, 0);
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) refuse_type("top_k", x.dtype());
  // Where any order will do, so will the sorted one.
  call.ignore("sorted");
  const auto [values, places] = top_k(x, k, call.integer("axis", -1), call.flag("largest", true));
  return Tensors{values, places};
}

Results translate_nonzero(Call& call) {
  const Tensor& x = call.input(0);
  if (rank_of(x) == 0) return zeros({0, size_from_data(count_nonzero(x))}, DType::Int64);
  return stack(nonzero(x));
}

Results translate_compress(Call& call) {
  const Tensor& condition = call.input(1);
  if (condition.dtype() != DType::Bool || rank_of(condition) != 1) {
    fail<ArgumentError>("the condition must be a bool vector, not {}", type_of(condition));
  }
  return take(call.input(0), nonzero(condition)[0], call.find<int64_t>("axis"));
}

Results translate_unique(Call& call) {
  const std::optional<int64_t> chosen = call.find<int64_t>("axis");
  const Tensor x = chosen ? call.input(0) : flatten(call.input(0));
  const int axis = normalize_axis(chosen.value_or(0), rank_of(x), "unique");
  Shape slice_shape = shape_of(x);
  slice_shape[axis] = 1;
  DistinctRows distinct =
      distinct_rows(reshape(moveaxis(x, axis, 0), {shape_of(x)[axis], element_count(slice_shape)}));
  if (!call.flag("sorted", true)) distinct = distinct.in_order_of_appearance();
  return Tensors{take(x, distinct.firsts, axis), distinct.firsts, distinct.numbers,
                 distinct.counts};
}

Expr one_hot_depth(const Call& call) {
  if (!is_float(call.input(1).dtype())) return single_size_input(call, 1, 0);
  Expr depth = call.tracer().sizes_of(cast(call.input_of_one_element(1), DType::Int64))[0];
  if (!assume_at_least(depth, 0)) fail<ArgumentError>("the depth {} is negative", depth);
  return depth;
}

Results translate_one_hot(Call& call) {
  const Tensor& given = call.input(0);
  Tensor hot = is_float(given.dtype()) ? cast(given, DType::Int64) : as_int64(given, "one_hot");
  const Expr depth = one_hot_depth(call);
  if (call.opset() >= 11) hot = where(hot < 0, hot + size_value(depth), hot);
  const int axis = normalize_axis(call.integer("axis", -1), rank_of(hot) + 1, "one_hot");
  hot = expand_dims(hot, axis);
  Shape shape = shape_of(hot);
  shape[axis] = depth;
  const Tensor& values = call.input(2);
  check_shape(values, {2}, "one_hot", "values");
  return where(hot == positions(shape, axis), reindex(values, {}, {1}), reindex(values, {}, {0}));
}

Results translate_eye_like(Call& call) {
  const Tensor& x = call.input(0);
  if (rank_of(x) != 2) fail<ArgumentError>("expected a matrix, got {}", type_of(x));
  const std::optional<int64_t> code = call.find<int64_t>("dtype");
  return eye(shape_of(x)[0], Size(shape_of(x)[1]), call.integer("k", 0),
             code ? element_type(*code) : x.dtype());
}

Results translate_reverse_sequence(Call& call) {
  const Tensor& x = call.input(0);
  const int64_t batch_axis = call.integer("batch_axis", 1);
  const int time_axis = batch_axis == 0 ? 1 : 0;
  if (batch_axis != 1 - time_axis || call.integer("time_axis", 0) != time_axis || rank_of(x) < 2) {
    fail<ArgumentError>("batch_axis and time_axis must be the first two axes of {}", type_of(x));
  }
  const Shape& shape = shape_of(x);
  check_shape(call.input(1), {shape[batch_axis]}, "reverse_sequence", "sequence_lens");
  const Shape grid = joined(part(shape, 0, 2), Shape(count(shape) - 2, 1));
  const Tensor lengths = reindex(integers_below(call.input(1), shape[time_axis] + 1), grid,
                                 {identity_indices(grid)[batch_axis]});
  const Tensor step = positions(grid, time_axis);
  return take_along_axis(x, where(step < lengths, lengths - 1 - step, step), time_axis);
}

}  // namespace

OperatorTable indexing_operators() {
  return {
      {"Compress", translate_compress},
      {"EyeLike", translate_eye_like},
      {"Gather", gathering(take, "axis")},
      {"GatherElements", gathering(gather_elements, "axis")},
      {"GatherND", gathering(gather_nd, "batch_dims")},
      {"NonZero", translate_nonzero},
      {"OneHot", translate_one_hot},
      {"ReverseSequence", translate_reverse_sequence},
      {"Scatter", translate_scatter_elements},
      {"ScatterElements", translate_scatter_elements},
      {"ScatterND", translate_scatter_nd},
      {"TopK", translate_top_k},
      {"Unique", translate_unique},
  };
}

}  // namespace plait::onnx
