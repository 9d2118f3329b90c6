#include "operators.h"

namespace cann {
namespace {

double logistic(double x) { return std::exp(std::min(x, 0.0)) / (1 + std::exp(-std::abs(x))); }

/// Inverts erf by bisection, on whichever of erf and erfc is more exact there.
double inverse_error(double x) {
  const double size = std::abs(x);
  if (!(size > 0 && size < 1)) return size == 0 ? x : size == 1 ? x * INFINITY : NAN;
  double low = size / 2;
  double high = size * 8;
  for (int step = 0; step < 64; ++step) {
    const double middle = (low + high) / 2;
    ((size < 0.5 ? std::erf(middle) < size : std::erfc(middle) > 1 - size) ? low : high) = middle;
  }
  return std::copysign(low, x);
}

using Lines = std::vector<std::vector<double>>;

/// Has `function` turn the first of the inputs' lines along an axis into the output's.
Work along_lines(Call& call, const std::vector<T>& handles, int64_t axis, T out,
                 void (*function)(Lines&)) {
  const std::vector<Tensor> inputs = call.in(handles);
  const Tensor result = call.out(out);
  require_axis(result, axis);
  require(is_real(result.type), "floats");
  for (const Tensor& input : inputs) require_alike(input, result);
  Ints starts = result.sizes;
  starts[axis] = 1;
  return [=] {
    for_each_position(starts, [&](const Ints& at) {
      const auto line = [&](const Tensor& x) {
        return Tensor{x.type,
                      {x.sizes[axis]},
                      {x.strides[axis]},
                      x.format,
                      x.address + x.offset_at(at) * width_of(x.type)};
      };
      Lines lines;
      for (const Tensor& input : inputs) lines.push_back(values_of(line(input)));
      function(lines);
      assign(line(result), lines[0]);
    });
  };
}

}  // namespace

REAL_FUNCTION(Sigmoid, logistic(x))
REAL_FUNCTION(Silu, logistic(x) * x)
REAL_FUNCTION(Erfinv, inverse_error(x))
REAL_FUNCTION(Relu, x <= 0 ? 0 : x)

OPERATOR(LeakyRelu, T self, S negative_slope, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return map_reals(call, {self}, out, [slope = Call::value(negative_slope)](const Numbers& all) {
      return all[0] > 0 ? all[0] : all[0] * slope;
    });
  });
}

OPERATOR(LeakyReluBackward, T gradient, T self, S negative_slope, bool self_is_result, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Number slope = Call::value(negative_slope);
    require(!self_is_result || slope >= 0, "a result that tells the input's sign");
    return map_reals(call, {gradient, self}, out,
                     [slope](const Numbers& all) { return all[1] > 0 ? all[0] : all[0] * slope; });
  });
}

OPERATOR(SigmoidBackward, T gradient, T output, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return map_reals(call, {gradient, output}, out,
                     [](const Numbers& all) { return all[0] * all[1] * (1 - all[1]); });
  });
}

OPERATOR(SiluBackward, T gradient, T self, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return map_reals(call, {gradient, self}, out, [](const Numbers& all) {
      const double gate = logistic(static_cast<double>(all[1]));
      return all[0] * gate * (1 + all[1] * (1 - gate));
    });
  });
}

OPERATOR(Softmax, T self, int64_t dim, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return along_lines(call, {self}, dim, out, [](Lines& lines) {
      const double largest = std::ranges::max(lines[0]);
      double total = 0;
      for (double& x : lines[0]) total += x = std::exp(x - largest);
      for (double& x : lines[0]) x /= total;
    });
  });
}

OPERATOR(SoftmaxBackward, T gradient, T output, int64_t dim, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return along_lines(call, {gradient, output}, dim, out, [](Lines& lines) {
      double mean = 0;
      for (size_t n = 0; n < lines[0].size(); ++n) mean += lines[0][n] * lines[1][n];
      for (size_t n = 0; n < lines[0].size(); ++n) lines[0][n] = lines[1][n] * (lines[0][n] - mean);
    });
  });
}

}  // namespace cann
