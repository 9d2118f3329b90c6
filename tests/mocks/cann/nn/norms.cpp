#include "operators.h"

namespace cann {
namespace {

/// Row-major values as [outer, channels, inner].
struct Channels {
  int64_t terms() const { return outer * inner; }
  int64_t of(size_t element) const { return static_cast<int64_t>(element) / inner % channels; }

  template <class Term>
  std::vector<double> means(const Term& term) const {
    std::vector<double> sums(channels);
    for (int64_t n = 0; n < terms() * channels; ++n) sums[of(n)] += term(n);
    for (double& sum : sums) sum /= static_cast<double>(terms());
    return sums;
  }

  int64_t outer;
  int64_t channels;
  int64_t inner;
};

struct Standard {
  Standard(const Tensor& x, const Channels& layout, double epsilon) : values(values_of(x)) {
    mean = layout.means([&](size_t n) { return values[n]; });
    for (size_t n = 0; n < values.size(); ++n) values[n] -= mean[layout.of(n)];
    factor = variance = layout.means([&](size_t n) { return values[n] * values[n]; });
    for (double& value : factor) value = 1 / std::sqrt(value + epsilon);
    for (size_t n = 0; n < values.size(); ++n) values[n] *= factor[layout.of(n)];
  }

  std::vector<double> values;
  std::vector<double> mean;
  std::vector<double> variance;
  std::vector<double> factor;
};

/// Batch norm wants the format that is named after the rank.
Channels channels_of(const Tensor& x, const Tensor& result, const std::vector<Tensor>& lists) {
  constexpr std::array formats{35, 47, 0, 30, 2, 2, 2};
  require_alike(x, result);
  require(x.rank() >= 2 && is_real(x.type), "channels of floats");
  require(x.format == formats[x.rank() - 2] && result.format == x.format, "the named format");
  for (const Tensor& list : lists) {
    require(list.sizes == Ints{x.sizes[1]} && is_real(list.type), "a float for each channel");
  }
  return {x.sizes[0], x.sizes[1], x.count() / x.sizes[0] / x.sizes[1]};
}

void move_towards(const Tensor& running, const std::vector<double>& goal, double momentum,
                  double correction) {
  std::vector<double> values = values_of(running);
  for (size_t n = 0; n < goal.size(); ++n)
    values[n] += (goal[n] * correction - values[n]) * momentum;
  assign(running, values);
}

}  // namespace

OPERATOR(LayerNorm, T input, IA normalized_shape, T weight, T bias, double eps, T out, T mean_out,
         T rstd_out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(input);
    const Tensor result = call.out(out);
    const std::vector statistics{call.out(mean_out), call.out(rstd_out)};
    const Ints shape = Call::ints(normalized_shape);
    require(weight == nullptr && bias == nullptr, "no weight or bias, which it does not implement");
    require(shape.size() <= x.sizes.size() &&
                std::equal(shape.rbegin(), shape.rend(), x.sizes.rbegin()),
            "the last axes' sizes");
    require_alike(x, result);
    Ints rows = x.sizes;
    std::fill_n(rows.rbegin(), shape.size(), 1);
    for (const Tensor& list : statistics) require(list.sizes == rows, "a statistic for each row");
    return [=] {
      const Standard standard(x, {1, product(rows), product(shape)}, eps);
      assign(result, standard.values);
      assign(statistics[0], standard.mean);
      assign(statistics[1], standard.factor);
    };
  });
}

OPERATOR(BatchNorm, T input, T weight, T bias, T running_mean, T running_var, bool training,
         double momentum, double eps, T output, T save_mean, T save_invstd) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(input);
    const Tensor result = call.out(output);
    const std::vector lists{call.in(weight),       call.in(bias),       call.out(running_mean),
                            call.out(running_var), call.out(save_mean), call.out(save_invstd)};
    const Channels layout = channels_of(x, result, lists);
    require(training, "training, which is all that it implements");
    return [=] {
      Standard standard(x, layout, eps);
      const std::vector<double> scale = values_of(lists[0]);
      const std::vector<double> shift = values_of(lists[1]);
      for (size_t n = 0; n < standard.values.size(); ++n) {
        standard.values[n] = standard.values[n] * scale[layout.of(n)] + shift[layout.of(n)];
      }
      const auto terms = static_cast<double>(layout.terms());
      assign(result, standard.values);
      move_towards(lists[2], standard.mean, momentum, 1);
      move_towards(lists[3], standard.variance, momentum, terms / (terms - 1));
      assign(lists[4], standard.mean);
      assign(lists[5], standard.factor);
    };
  });
}

OPERATOR(BatchNormBackward, T gradient, T input, T weight, T running_mean, T running_var,
         T save_mean, T save_invstd, bool training, double eps, BA output_mask, T input_gradient,
         T weight_gradient, T bias_gradient) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor of_output = call.in(gradient);
    const Tensor x = call.in(input);
    const Tensor result = call.out(input_gradient);
    const std::vector lists{call.in(weight),        call.in(save_mean),   call.in(save_invstd),
                            call.in(running_mean),  call.in(running_var), call.out(weight_gradient),
                            call.out(bias_gradient)};
    const Channels layout = channels_of(x, result, lists);
    require_alike(of_output, x);
    require(training && eps >= 0 && Call::truths(output_mask) == std::vector{true, false, false},
            "the input's gradient in training, which is all that it implements");
    return [=] {
      const auto scale = values_of(lists[0]);
      const auto mean = values_of(lists[1]);
      const auto factor = values_of(lists[2]);
      const auto given = values_of(of_output);
      auto values = values_of(x);
      for (size_t n = 0; n < values.size(); ++n) {
        values[n] = (values[n] - mean[layout.of(n)]) * factor[layout.of(n)];
      }
      const auto level = layout.means([&](size_t n) { return given[n]; });
      const auto tilt = layout.means([&](size_t n) { return given[n] * values[n]; });
      for (size_t n = 0; n < values.size(); ++n) {
        const int64_t c = layout.of(n);
        values[n] = (given[n] - level[c] - values[n] * tilt[c]) * factor[c] * scale[c];
      }
      assign(result, values);
    };
  });
}

}  // namespace cann
