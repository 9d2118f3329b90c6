#include "operators.h"

namespace cann {
namespace {

/// PyTorch's windows over images.
class Pool {
 public:
  struct Window {
    int64_t result;
    /// Where the window's plane starts, and the positions within it that are not padding.
    int64_t plane;
    Ints taps;
    int64_t padded_taps;
  };

  Pool(const Tensor& x, const Tensor& y, IA kernel, IA stride, IA padding, bool ceil_mode)
      : input_(x.sizes),
        output_(y.sizes),
        kernel_(Call::ints(kernel)),
        stride_(Call::ints(stride)),
        padding_(Call::ints(padding)) {
    require(x.rank() == 4 && x.format == 0 && y.format == 0, "NCHW");
    require(x.type == y.type && is_real(x.type), "floats");
    require(kernel_.size() == 2 && stride_.size() == 2 && padding_.size() == 2, "two axes");
    Ints expected{input_[0], input_[1]};
    for (const int n : {0, 1}) {
      const int64_t room =
          input_[n + 2] + 2 * padding_[n] - kernel_[n] + (ceil_mode ? stride_[n] - 1 : 0);
      require(room >= 0 && 2 * padding_[n] <= kernel_[n], "a window that fits");
      const int64_t last = room / stride_[n];
      expected.push_back(last * stride_[n] < input_[n + 2] + padding_[n] ? last + 1 : last);
    }
    require(output_ == expected, "the pooled shape");
  }

  template <class Visit>
  void for_each_window(const Visit& visit) const {
    int64_t result = 0;
    for_each_position(output_, [&](const Ints& at) {
      Window window{result++, (at[0] * input_[1] + at[1]) * input_[2] * input_[3], {}, 0};
      for_each_position(kernel_, [&](const Ints& tap) {
        const int64_t row = at[2] * stride_[0] + tap[0] - padding_[0];
        const int64_t column = at[3] * stride_[1] + tap[1] - padding_[1];
        if (row < input_[2] + padding_[0] && column < input_[3] + padding_[1]) ++window.padded_taps;
        if (row >= 0 && row < input_[2] && column >= 0 && column < input_[3]) {
          window.taps.push_back(row * input_[3] + column);
        }
      });
      visit(window);
    });
  }

 private:
  Ints input_, output_, kernel_, stride_, padding_;
};

void require_positions(const Tensor& indices, const Tensor& y, IA dilation) {
  require(indices.type == int32 && indices.sizes == y.sizes, "an int32 for each window");
  require(Call::ints(dilation) == Ints{1, 1}, "no dilation");
}

double terms_of(const Pool::Window& window, bool counts_padding, int64_t divisor) {
  if (divisor != 0) return static_cast<double>(divisor);
  return static_cast<double>(counts_padding ? window.padded_taps : std::ssize(window.taps));
}

}  // namespace

OPERATOR(MaxPool2dWithIndices, T self, IA kernel, IA stride, IA padding, IA dilation,
         bool ceil_mode, T out, T indices) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(self), call.out(out), call.out(indices)};
    const Pool pool(all[0], all[1], kernel, stride, padding, ceil_mode);
    require_positions(all[2], all[1], dilation);
    return [=] {
      const std::vector<double> x = values_of(all[0]);
      std::vector<double> largest;
      std::vector<double> positions;
      pool.for_each_window([&](const Pool::Window& window) {
        int64_t best = window.taps[0];
        for (const int64_t tap : window.taps) {
          if (x[window.plane + tap] > x[window.plane + best] || std::isnan(x[window.plane + tap]))
            best = tap;
        }
        largest.push_back(x[window.plane + best]);
        positions.push_back(static_cast<double>(best));
      });
      assign(all[1], largest);
      assign(all[2], positions);
    };
  });
}

OPERATOR(MaxPool2dWithIndicesBackward, T gradient, T self, T indices, IA kernel, IA stride,
         IA padding, IA dilation, bool ceil_mode, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(self), call.in(gradient), call.in(indices), call.out(out)};
    const Pool pool(all[0], all[1], kernel, stride, padding, ceil_mode);
    require_positions(all[2], all[1], dilation);
    require_alike(all[0], all[3]);
    return [=] {
      const std::vector<double> given = values_of(all[1]);
      const std::vector<double> positions = values_of(all[2]);
      std::vector<double> sums(all[0].count());
      pool.for_each_window([&](const Pool::Window& window) {
        const auto tap = static_cast<int64_t>(positions[window.result]);
        if (std::ranges::count(window.taps, tap) == 0) violate("a maximum is outside its window");
        sums[window.plane + tap] += given[window.result];
      });
      assign(all[3], sums);
    };
  });
}

OPERATOR(AvgPool2d, T self, IA kernel, IA stride, IA padding, bool ceil_mode, bool counts_padding,
         int64_t divisor, int8_t cube_math, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(self), call.out(out)};
    const Pool pool(all[0], all[1], kernel, stride, padding, ceil_mode);
    require(cube_math >= 0 && cube_math <= 4, "a mode of the cube unit");
    return [=] {
      const std::vector<double> x = values_of(all[0]);
      std::vector<double> means(all[1].count());
      pool.for_each_window([&](const Pool::Window& window) {
        for (const int64_t tap : window.taps) means[window.result] += x[window.plane + tap];
        means[window.result] /= terms_of(window, counts_padding, divisor);
      });
      assign(all[1], means);
    };
  });
}

OPERATOR(AvgPool2dBackward, T gradient, T self, IA kernel, IA stride, IA padding, bool ceil_mode,
         bool counts_padding, int64_t divisor, int8_t cube_math, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(self), call.in(gradient), call.out(out)};
    const Pool pool(all[0], all[1], kernel, stride, padding, ceil_mode);
    require(cube_math >= 0 && cube_math <= 4, "a mode of the cube unit");
    require_alike(all[0], all[2]);
    return [=] {
      const std::vector<double> given = values_of(all[1]);
      std::vector<double> sums(all[0].count());
      pool.for_each_window([&](const Pool::Window& window) {
        const double share = given[window.result] / terms_of(window, counts_padding, divisor);
        for (const int64_t tap : window.taps) sums[window.plane + tap] += share;
      });
      assign(all[2], sums);
    };
  });
}

}  // namespace cann
