#include <numbers>

#include "ops/core/core.h"
#include "ops/signal/signal.h"

namespace plait::ops {

Tensor sliding_frames(const Tensor& x, const Expr& length, const Expr& step) {
  const int last = rank_of(x) - 1;
  const Expr frames = floor_divide(maximum(shape_of(x)[last] - length + step, 0), step);
  const Shape shape = joined(part(shape_of(x), 0, last), {frames, length});
  check_rank(shape.size());
  const Indices at = identity_indices(shape);
  return reindex(x, shape, joined(part(at, 0, last), {at[last] * step + at.back()}));
}

Tensor cosine_window(const Expr& size, const std::vector<double>& weights, bool is_periodic) {
  const Tensor phase = cast(positions({size}, 0), DType::Float64) * (2 * std::numbers::pi) /
                       cast(size_value(is_periodic ? size : size - 1), DType::Float64);
  Tensor total = scalar_like(phase, weights[0]);
  for (int k = 1; k < count(weights); ++k) total = total + cos(phase * k) * weights[k];
  return total;
}

Tensor mel_filter_bank(const Expr& bands, const Expr& fourier_length, const Tensor& sample_rate,
                       const Tensor& lowest, const Tensor& highest) {
  // The factor before the mel scale's logarithm cancels.
  const Tensor first = log1p(lowest / 700);
  const Tensor step = (log1p(highest / 700) - first) / cast(size_value(bands + 2), DType::Float64);
  const Tensor hertz = expm1(cast(positions({bands + 2}, 0), DType::Float64) * step + first) * 700;
  const Tensor edges =
      floor(cast(size_value(fourier_length + 1), DType::Float64) * hertz / sample_rate);
  const Tensor start = narrow(edges, 0, 0, bands);
  const Tensor peak = narrow(edges, 0, 1, bands);
  const Tensor end = narrow(edges, 0, 2, bands);
  const Tensor bin = cast(positions({one_sided_bins(fourier_length), bands}, 0), DType::Float64);
  const Tensor slope =
      where(bin < peak, (bin - start) / (peak - start), (end - bin) / (end - peak));
  return where(bin == peak, 1, where((bin > start) & (bin < end), slope, 0));
}

}  // namespace plait::ops
