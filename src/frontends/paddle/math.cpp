#include "frontends/paddle/call.h"
#include "plait/activations.h"
#include "plait/layers.h"
#include "plait/linear_algebra.h"
#include "plait/random.h"
#include "plait/sorting.h"

// Elementwise work, reductions, products and draws.

namespace plait::paddle {
namespace {

using namespace ops;

Translation unary(Tensor (*function)(const Tensor&)) {
  return [=](Call& call) { return function(call.input(0)); };
}

Translation binary(Tensor (*function)(const Operand&, const Operand&)) {
  return [=](Call& call) { return function(call.input(0), call.input(1)); };
}

/// A constant is given as a number, with which arithmetic on sizes stays a formula.
Operand factor_of(const Call& call, int position) {
  const DType dtype = call.input(0).dtype();
  const Tensor factor = call.scalar(position);
  if (!Tracer::is_fixed(factor)) return cast(factor, dtype);
  if (is_float(dtype)) return call.import.tracer.value_of(factor).at(0).real();
  return call.integer(position);
}

/// Beside integers, Paddle truncates such an attribute.
Operand number_for(Call& call, std::string_view name) {
  if (is_float(call.input(0).dtype())) return call.real(name);
  return Scalar::from_real(call.real(name), DType::Int64).integer();
}

Results translate_scale(Call& call) {
  const Tensor& x = call.input(0);
  const Operand factor = factor_of(call, 1);
  const Operand bias = number_for(call, "bias");
  return call.flag("bias_after_scale") ? x * factor + bias : (x + bias) * factor;
}

Results translate_round(Call& call) {
  const double unit = call.has_attribute("decimals") ? std::pow(10, call.real("decimals")) : 1;
  const Tensor& x = call.input(0);
  return !is_float(x.dtype()) ? x : unit == 1 ? round(x) : round(x * unit) / unit;
}

Results translate_softplus(Call& call) {
  const double beta = call.real("beta");
  const Tensor scaled = call.input(0) * beta;
  return where(scaled > call.real("threshold"), call.input(0), softplus(scaled) / beta);
}

Results translate_mish(Call& call) {
  const Tensor& x = call.input(0);
  return x * tanh(where(x > call.real("lambda"), x, softplus(x)));
}

Results translate_matmul(Call& call) {
  const auto operand = [&](int position, const char* flag) {
    const Tensor& x = call.input(position);
    return call.flag(flag) && rank_of(x) > 1 ? matrix_transpose(x) : x;
  };
  return matmul(operand(0, "transpose_x"), operand(1, "transpose_y"));
}

/// The axes are an input or an attribute, and none stand for all.
Translation reduction(
    const std::function<Tensor(const Tensor&, const Axes&, bool, Call&)>& reduce) {
  return [=](Call& call) {
    const Sizes axes = call.has_attribute("axis") ? call.integers("axis") : call.integers(1);
    const bool takes_all = (call.has_attribute("reduce_all") && call.flag("reduce_all")) ||
                           axes.empty() || rank_of(call.input(0)) == 0;
    return reduce(call.input(0), takes_all ? Axes() : Axes(axes), call.flag("keepdim"), call);
  };
}

Translation reduction(Tensor (*reduce)(const Tensor&, const Axes&, bool)) {
  return reduction(
      [=](const Tensor& x, const Axes& axes, bool keeps, Call&) { return reduce(x, axes, keeps); });
}

Tensor sum_in_type(const Tensor& x, const Axes& axes, bool keeps, Call& call) {
  const bool widens = x.dtype() == DType::Bool || x.dtype() == DType::Int32;
  const DType dtype = call.dtype().value_or(widens ? DType::Int64 : x.dtype());
  return dtype == DType::Bool ? any(x, axes, keeps) : sum(x, axes, keeps, dtype);
}

Translation extreme_position(Tensor (*find)(const Tensor&, std::optional<int64_t>, bool)) {
  return [=](Call& call) {
    const bool is_flat = call.flag("flatten") || rank_of(call.input(0)) == 0;
    const Tensor places =
        find(call.input(0), is_flat ? std::nullopt : std::optional(call.integer(1)),
             call.flag("keepdims"));
    return cast(places, call.dtype().value_or(DType::Int64));
  };
}

Results translate_norm(Call& call) {
  call.ignore({"epsilon"});
  const int64_t axis = call.integer("axis");
  const bool keeps = call.flag("keepdim");
  return vector_norm(call.input(0), call.flag("asvector") ? Axes() : Axes(axis), keeps,
                     call.real("porder"));
}

Results translate_cumsum(Call& call) {
  const bool is_flat = call.flag("flatten");
  Tensor x = is_flat ? flatten(call.input(0)) : call.input(0);
  const int axis = normalize_axis(is_flat ? 0 : call.integer(1), rank_of(x), "cumsum");
  const bool is_reversed = call.flag("reverse");
  x = cumulative_sum(is_reversed ? flip(x, axis) : x, axis, x.dtype(), call.flag("exclusive"));
  x = narrow(x, axis, 0,
             is_flat ? element_count(shape_of(call.input(0))) : shape_of(call.input(0))[axis]);
  return is_reversed ? flip(x, axis) : x;
}

Results translate_top_k(Call& call) {
  call.ignore({"sorted"});
  const int64_t axis = call.integer("axis");
  const auto [values, places] = top_k(call.input(0), call.import.tracer.sizes_of(call.scalar(1))[0],
                                      axis, call.flag("largest"));
  return Values{{values}, {places}};
}

Results translate_argsort(Call& call) {
  call.ignore({"stable"});
  const int64_t axis = call.integer("axis");
  const Tensor places = argsort(call.input(0), axis, call.flag("descending"));
  return Values{{take_along_axis(call.input(0), places, axis)}, {places}};
}

/// With a seed, Paddle draws the same numbers in every call.
Tensor key_of(Call& call, int64_t no_seed) {
  const int64_t seed = call.integer("seed");
  return seed == no_seed ? call.import.random_key(std::nullopt) : random::key(seed);
}

Results translate_uniform(Call& call) {
  const DType dtype = call.dtype().value_or(DType::Float32);
  return random::uniform(call.sizes(0), cast(call.scalar(1), dtype), cast(call.scalar(2), dtype),
                         dtype, key_of(call, 0));
}

Results translate_top_p_sampling(Call& call) {
  if (call.has_input(2) || call.has_input(3) || call.integer("k") != 0 ||
      call.word("mode") != "truncated") {
    throw UnsupportedError("thresholds, seeds for each row, k and other modes are not supported");
  }
  const auto [values, places] =
      random::top_p_sampling(call.input(0), flatten(call.input(1)), key_of(call, -1));
  return Values{{reshape(values, {-1, 1})}, {reshape(places, {-1, 1})}};
}

OperatorTable plain_operators() {
  // clang-format off
  return {
      {"abs", unary(abs)}, {"atan", unary(atan)}, {"bitwise_not", unary(bitwise_invert)},
      {"ceil", unary(ceil)}, {"cos", unary(cos)}, {"erf", unary(erf)}, {"exp", unary(exp)},
      {"floor", unary(floor)}, {"hardswish", unary(hardswish)}, {"isfinite", unary(isfinite)},
      {"isinf", unary(isinf)}, {"isnan", unary(isnan)}, {"log", unary(log)},
      {"log10", unary(log10)}, {"log1p", unary(log1p)}, {"log2", unary(log2)},
      {"logical_not", unary(logical_not)}, {"logsigmoid", unary(logsigmoid)},
      {"reciprocal", unary(reciprocal)}, {"relu", unary(relu)}, {"rsqrt", unary(rsqrt)},
      {"sigmoid", unary(sigmoid)}, {"sign", unary(sign)}, {"silu", unary(silu)},
      {"sin", unary(sin)}, {"sqrt", unary(sqrt)}, {"square", unary(square)},
      {"swish", unary(silu)}, {"tan", unary(tan)}, {"tanh", unary(tanh)},

      {"add", binary(add)}, {"bitwise_and", binary(bitwise_and)},
      {"bitwise_or", binary(bitwise_or)}, {"bitwise_xor", binary(bitwise_xor)},
      {"elementwise_pow", binary(pow)}, {"equal", binary(equal)},
      {"floor_divide", binary(floor_divide)}, {"greater_equal", binary(greater_equal)},
      {"greater_than", binary(greater)}, {"less_equal", binary(less_equal)},
      {"less_than", binary(less)}, {"logical_and", binary(logical_and)},
      {"logical_or", binary(logical_or)}, {"logical_xor", binary(logical_xor)},
      {"maximum", binary(maximum)}, {"minimum", binary(minimum)}, {"multiply", binary(multiply)},
      {"not_equal", binary(not_equal)}, {"remainder", binary(remainder)},
      {"subtract", binary(subtract)}};
  // clang-format on
}

}  // namespace

OperatorTable math_operators() {
  OperatorTable table{
      {"add_n",
       [](Call& x) { return std::reduce(x.list(0).begin() + 1, x.list(0).end(), x.list(0)[0]); }},
      {"all", reduction(all)},
      {"amax", reduction(max)},
      {"amin", reduction(min)},
      {"any", reduction(any)},
      {"argmax", extreme_position(argmax)},
      {"argmin", extreme_position(argmin)},
      {"argsort", translate_argsort},
      {"bmm", [](Call& x) { return matmul(x.input(0), x.input(1)); }},
      {"clip",
       [](Call& x) {
         return clip(x.input(0), cast(x.scalar(1), x.input(0).dtype()),
                     cast(x.scalar(2), x.input(0).dtype()));
       }},
      {"cumsum", translate_cumsum},
      {"divide",
       [](Call& x) { return binary(is_float(x.input(0).dtype()) ? divide : trunc_divide)(x); }},
      {"elu", [](Call& x) { return elu(x.input(0), x.real("alpha")); }},
      {"gelu", [](Call& x) { return gelu(x.input(0), x.flag("approximate") ? "tanh" : "none"); }},
      {"hardsigmoid",
       [](Call& x) { return hardsigmoid(x.input(0), x.real("slope"), x.real("offset")); }},
      {"hardtanh", [](Call& x) { return clip(x.input(0), x.real("t_min"), x.real("t_max")); }},
      {"increment",
       [](Call& x) { return x.input(0) + to_tensor(x.real("value"), x.input(0).dtype()); }},
      {"leaky_relu", [](Call& x) { return leaky_relu(x.input(0), x.real("negative_slope")); }},
      {"log_softmax", [](Call& x) { return log_softmax(x.input(0), x.integer("axis")); }},
      {"logsumexp", reduction(logsumexp)},
      {"masked_fill", [](Call& x) { return where(x.input(1), x.input(2), x.input(0)); }},
      {"matmul", translate_matmul},
      {"max", reduction(max)},
      {"mean", [](Call& x) { return cast(reduction(mean)(x).values[0][0], x.input(0).dtype()); }},
      {"min", reduction(min)},
      {"mish", translate_mish},
      {"p_norm", translate_norm},
      {"pow", [](Call& x) { return pow(x.input(0), number_for(x, "y")); }},
      {"prod", reduction([](const Tensor& x, const Axes& axes, bool keeps, Call&) {
         return prod(x, axes, keeps, x.dtype());
       })},
      {"reduce_as", [](Call& x) { return reduce_as(x.input(0), x.input(1)); }},
      {"relu6", [](Call& x) { return clip(x.input(0), 0, 6); }},
      {"round", translate_round},
      {"scale", translate_scale},
      {"selu", [](Call& x) { return elu(x.input(0), x.real("alpha")) * x.real("scale"); }},
      {"softmax", [](Call& x) { return softmax(x.input(0), x.integer("axis")); }},
      {"softplus", translate_softplus},
      {"sum", reduction(sum_in_type)},
      {"top_p_sampling", translate_top_p_sampling},
      {"topk", translate_top_k},
      {"uniform", translate_uniform},
      {"variance", reduction([](const Tensor& x, const Axes& axes, bool keeps, Call&) {
         return var(x, axes, keeps);
       })},
      {"where", [](Call& x) { return where(x.input(0), x.input(1), x.input(2)); }},
  };
  table.merge(plain_operators());
  return table;
}

}  // namespace plait::paddle
