#include <cmath>

#include "frontends/onnx/operators.h"
#include "graph/known_values.h"

namespace plait::onnx {
namespace {

using namespace ops;

Results translate_constant(Call& call) {
  if (const auto tensor = call.find<Tensor>("value")) return *tensor;
  if (const auto number = call.find<int64_t>("value_int")) return size_value(*number);
  if (const auto numbers = call.find<Sizes>("value_ints")) return size_list(to_shape(*numbers));
  if (const auto number = call.find<double>("value_float")) {
    return constant(Scalar::from_real(*number, DType::Float32));
  }
  if (const auto numbers = call.find<std::vector<double>>("value_floats")) {
    return Tensor({count(*numbers)},
                  map_each(*numbers, [](double x) { return static_cast<float>(x); }));
  }
  if (const auto tensor = call.find<Tensor>("sparse_value")) return *tensor;
  if (const auto string = call.find<std::string>("value_string"))
    return Tensor({}, std::vector{*string});
  if (const auto strings = call.find<std::vector<std::string>>("value_strings")) {
    return Tensor({count(*strings)}, *strings);
  }
  call.finish();
  throw FormatError("the value is missing");
}

Results constant_of_shape(Call& call) {
  const Tensor zero = constant(Scalar::from_real(0, DType::Float32));
  return full(call.shape(0), call.find<Tensor>("value").value_or(zero));
}

Results shape(Call& call) {
  const int rank = rank_of(call.input(0));
  const auto place = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = place(call.integer("start", 0));
  const int end = std::max(place(call.integer("end", rank)), start);
  return size_list(part(shape_of(call.input(0)), start, end));
}

/// The value of a float scalar that is a size or a whole number.
std::optional<Expr> whole_number(const Tensor& tensor) {
  if (const std::optional<Scalar> number = repeated_constant(tensor)) {
    const Scalar whole = number->cast(DType::Int32);
    return whole.real() == number->real() ? std::optional<Expr>(whole.integer()) : std::nullopt;
  }
  const std::optional<Tensor> element = repeated_element(tensor);
  if (!element || !is_map(*element, MapOp::Cast) || is_half(tensor.dtype())) return std::nullopt;
  const auto values = known_values(input_of(*element));
  constexpr int64_t exact_limit = 1 << 24;
  if (!values || !assume_at_least(exact_limit, maximum(values->front(), -values->front()))) {
    return std::nullopt;
  }
  return values->front();
}

/// Where the limits come from data, only the count needs a symbol.
Tensor range_from_data(const Call& call) {
  const DType dtype = call.input(0).dtype();
  const auto single = [&](int position) {
    return cast(reshape(call.input(position), {}),
                is_float(dtype) ? arithmetic_type(dtype) : DType::Int64);
  };
  const Tensor start = single(0);
  const Tensor step = single(2);
  const Tensor distance = single(1) - start;
  const Tensor steps = is_float(dtype) ? ceil(distance / step) : -floor_divide(-distance, step);
  require(step != 0, "the range has no end");
  const Expr size = call.tracer().sizes_of(maximum(cast(steps, DType::Int64), 0))[0];
  return cast(start + cast(positions({size}, 0), start.dtype()) * step, dtype);
}

Results float_range(const Call& call) {
  // Positions for rotary embeddings are counted this way, and must not cost a compile for each
  // length.
  const auto wholes = map_each(call.inputs(), whole_number);
  if (wholes.size() == 3 && wholes[0] && wholes[1] && wholes[2]) {
    return cast(integer_range(*wholes[0], *wholes[1], specialize(*wholes[2])),
                call.input(0).dtype());
  }
  if (!std::ranges::all_of(call.inputs(), Tracer::is_fixed)) return range_from_data(call);
  const Scalar start = call.scalar(0);
  const Scalar step = call.scalar(2);
  const DType wide = arithmetic_type(start.dtype());
  const Scalar distance = Scalar::from_real(call.scalar(1).real() - start.real(), wide);
  const double steps = std::ceil(Scalar::from_real(distance.real() / step.real(), wide).real());
  if (!std::isfinite(steps)) throw ArgumentError("the range has no end");
  const Tensor counts = integer_range(0, Scalar::from_real(steps, DType::Int64).integer(), 1);
  return cast(cast(counts, wide) * step.real() + start.real(), start.dtype());
}

Results range(Call& call) {
  const DType dtype = call.input(0).dtype();
  if (call.integer("stash_type", 1) != 1 && is_half(dtype)) {
    throw UnsupportedError("only stash_type 1 is supported");
  }
  if (is_float(dtype)) return float_range(call);
  const auto single = [&](int position) {
    return known_values(call.tracer().elements_of(reshape(call.input(position), {}))[0]);
  };
  const auto start = single(0);
  const auto stop = single(1);
  const auto step = single(2);
  if (!start || !stop || !step || depends_on_data(step->front())) return range_from_data(call);
  return cast(integer_range(start->front(), stop->front(), specialize(step->front())), dtype);
}

Results triangle(Call& call) {
  const Tensor& x = call.input(0);
  const Tensor diagonal = call.has_input(1) ? call.input(1) : size_value(0);
  return call.flag("upper", true) ? triu(x, diagonal) : tril(x, diagonal);
}

}  // namespace

OperatorTable creation_operators() {
  return {
      {"Constant", translate_constant},
      {"ConstantOfShape", constant_of_shape},
      {"Range", range},
      {"Shape", shape},
      {"Size", [](Call& call) { return size_value(element_count(shape_of(call.input(0)))); }},
      {"Trilu", triangle},
  };
}

}  // namespace plait::onnx
