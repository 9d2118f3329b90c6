#include "operators.h"

// Matrix products and convolutions.

namespace cann {
namespace {

void require_cube(const std::vector<Tensor>& tensors, int8_t cube_math) {
  for (const Tensor& tensor : tensors) {
    require(tensor.type == tensors[0].type && is_real(tensor.type) && tensor.type != float64,
            "float32, float16 or bfloat16");
  }
  require(cube_math >= 0 && cube_math <= 4, "a mode of the cube unit");
}

/// HF32 keeps 10 bits of each fraction.
std::vector<double> factors_of(const Tensor& tensor, int8_t cube_math) {
  std::vector<double> values = values_of(tensor);
  if (cube_math == 0 || cube_math == 4) return values;
  for (double& value : values) {
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    value = std::ldexp(std::nearbyint(fraction * 2048) / 2048, exponent);
  }
  return values;
}

Work multiplying(Call& call, T self, T other, T out, int8_t cube_math, int rank) {
  const std::vector all{call.in(self), call.in(other), call.out(out)};
  require_cube(all, cube_math);
  for (const Tensor& tensor : all) require(tensor.rank() == rank, "another rank");
  const int64_t rows = all[0].sizes[rank - 2];
  const int64_t depth = all[0].sizes[rank - 1];
  const int64_t columns = all[1].sizes[rank - 1];
  const int64_t batch = all[0].count() / rows / depth;
  require(all[1].sizes[rank - 2] == depth && all[1].count() == batch * depth * columns &&
              all[2].sizes.back() == columns && all[2].sizes[rank - 2] == rows &&
              all[2].count() == batch * rows * columns,
          "matrices that fit");
  return [=] {
    const std::vector<double> left = factors_of(all[0], cube_math);
    const std::vector<double> right = factors_of(all[1], cube_math);
    std::vector<double> sums(all[2].count());
    for (int64_t row = 0; row < batch * rows; ++row) {
      for (int64_t step = 0; step < depth; ++step) {
        const double* line = &right[(row / rows * depth + step) * columns];
        for (int64_t n = 0; n < columns; ++n)
          sums[row * columns + n] += left[row * depth + step] * line[n];
      }
    }
    assign(all[2], sums);
  };
}

/// Ties an input, a weight and an output together.
class Convolution {
 public:
  Convolution(const std::vector<Tensor>& all, const std::array<IA, 4>& settings, bool transposed,
              int64_t groups)
      : input_(all[0].sizes),
        weight_(all[1].sizes),
        output_(all[2].sizes),
        stride_(Call::ints(settings[0])),
        padding_(Call::ints(settings[1])),
        dilation_(Call::ints(settings[2])),
        groups_(groups) {
    constexpr std::array formats{47, 0, 30};
    const size_t axes = stride_.size();
    require(!transposed && Call::ints(settings[3]) == Ints(axes), "no transposition");
    require(axes >= 1 && axes <= 3 && padding_.size() == axes && dilation_.size() == axes,
            "1 to 3 axes");
    for (const Tensor& tensor : all) {
      require(tensor.sizes.size() == axes + 2 && tensor.format == formats[axes - 1],
              "the named format");
    }
    Ints expected{input_[0], weight_[0]};
    for (size_t n = 0; n < axes; ++n) {
      const int64_t room =
          input_[n + 2] + 2 * padding_[n] - dilation_[n] * (weight_[n + 2] - 1) - 1;
      require(padding_[n] >= 0 && room >= 0, "a window that fits");
      expected.push_back(room / stride_[n] + 1);
    }
    require(output_ == expected && input_[1] == weight_[1] * groups && weight_[0] % groups == 0,
            "shapes that fit");
  }

  /// Calls `visit` with the row-major positions of each input, weight and output that meet. An
  /// input in the padding is -1.
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    const auto plane = [](const Ints& sizes) { return Ints(sizes.begin() + 2, sizes.end()); };
    std::vector<int64_t> sources;
    for_each_position(plane(output_), [&](const Ints& place) {
      for_each_position(plane(weight_),
                        [&](const Ints& tap) { sources.push_back(source_of(place, tap)); });
    });
    const int64_t taps = product(plane(weight_));
    const int64_t places = product(plane(output_));
    const int64_t area = product(plane(input_));
    for_each_position({output_[0], output_[1], weight_[1]}, [&](const Ints& at) {
      const int64_t channel = at[1] / (output_[1] / groups_) * weight_[1] + at[2];
      for (int64_t n = 0; n < places * taps; ++n) {
        visit(sources[n] < 0 ? -1 : (at[0] * input_[1] + channel) * area + sources[n],
              (at[1] * weight_[1] + at[2]) * taps + n % taps,
              (at[0] * output_[1] + at[1]) * places + n / taps);
      }
    });
  }

 private:
  int64_t source_of(const Ints& place, const Ints& tap) const {
    int64_t source = 0;
    for (size_t n = 0; n < place.size(); ++n) {
      const int64_t position = place[n] * stride_[n] + tap[n] * dilation_[n] - padding_[n];
      if (position < 0 || position >= input_[n + 2]) return -1;
      source = source * input_[n + 2] + position;
    }
    return source;
  }

  Ints input_, weight_, output_, stride_, padding_, dilation_;
  int64_t groups_;
};

}  // namespace

OPERATOR(Matmul, T self, T mat2, T out, int8_t cube_math) {
  return plan(FIRST_PHASE,
              [&](Call& call) { return multiplying(call, self, mat2, out, cube_math, 2); });
}

OPERATOR(BatchMatMul, T self, T mat2, T out, int8_t cube_math) {
  return plan(FIRST_PHASE,
              [&](Call& call) { return multiplying(call, self, mat2, out, cube_math, 3); });
}

OPERATOR(Convolution, T input, T weight, T bias, IA stride, IA padding, IA dilation,
         bool transposed, IA output_padding, int64_t groups, T output, int8_t cube_math) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(input), call.in(weight), call.out(output)};
    const Tensor shifts = call.in(bias);
    require_cube(all, cube_math);
    const Convolution geometry(all, {stride, padding, dilation, output_padding}, transposed,
                               groups);
    require(shifts.sizes == Ints{all[1].sizes[0]}, "a bias for each output channel");
    return [=] {
      const auto x = factors_of(all[0], cube_math);
      const auto w = factors_of(all[1], cube_math);
      const auto b = values_of(shifts);
      std::vector<double> y(all[2].count());
      const size_t area = y.size() / all[2].sizes[0] / b.size();
      for (size_t n = 0; n < y.size(); ++n) y[n] = b[n / area % b.size()];
      geometry.for_each_term(
          [&](int64_t i, int64_t j, int64_t k) { y[k] += (i < 0 ? 0 : x[i]) * w[j]; });
      assign(all[2], y);
    };
  });
}

OPERATOR(ConvolutionBackward, T gradient, T input, T weight, IA bias_sizes, IA stride, IA padding,
         IA dilation, bool transposed, IA output_padding, int32_t groups, BA output_mask,
         int8_t cube_math, T input_gradient, T weight_gradient, T bias_gradient) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(input), call.in(weight), call.in(gradient),
                          call.out(input_gradient), call.out(weight_gradient)};
    const std::vector<bool> wanted = Call::truths(output_mask);
    require_cube(all, cube_math);
    const Convolution geometry(all, {stride, padding, dilation, output_padding}, transposed,
                               groups);
    require_alike(all[0], all[3]);
    require_alike(all[1], all[4]);
    require(call.out(bias_gradient).sizes == Call::ints(bias_sizes),
            "room for the bias's gradient");
    require(wanted.size() == 3 && !wanted[2],
            "no gradient of the bias, which it does not implement");
    return [=] {
      const auto x = factors_of(all[0], cube_math);
      const auto w = factors_of(all[1], cube_math);
      const auto y = factors_of(all[2], cube_math);
      std::vector<double> of_x(x.size());
      std::vector<double> of_w(w.size());
      geometry.for_each_term([&](int64_t i, int64_t j, int64_t k) {
        if (i < 0) return;
        of_x[i] += y[k] * w[j];
        of_w[j] += y[k] * x[i];
      });
      if (wanted[0]) assign(all[3], of_x);
      if (wanted[1]) assign(all[4], of_w);
    };
  });
}

}  // namespace cann
