#pragma once

#include "base/text.h"
#include "graph/node.h"

namespace plait::ops {

enum class FourierSign : int8_t { Forward = -1, Inverse = 1 };

/// The first `bins` values of the discrete Fourier transform along the last axis, not scaled. `x`
/// is float32, float64 or complex, and the result is complex.
Tensor fourier_transform(const Tensor& x, const Expr& bins, FourierSign sign);

/// (cosines, sines, real parts, and perhaps imaginary parts) -> (real parts, imaginary parts). It
/// transforms short lines, of a length that has no factor but those of `fourier_radices`. The first
/// two operands are the roots of unity for its sign.
constexpr std::string_view fourier_name = "fourier";
struct LineTransform {
  FourierSign sign;
  int64_t bins;
};
inline std::string to_string(const LineTransform& how) {
  return text("sign {}, {} bins", static_cast<int>(how.sign), how.bins);
}

/// The sizes of the butterflies that transform `length` points, or nothing if it has a large
/// factor.
std::optional<Sizes> fourier_radices(int64_t length);

/// How many bins of a real signal's transform are not the conjugates of others.
inline Expr one_sided_bins(const Expr& length) { return floor_divide(length, 2) + 1; }

// The parts of a spectrogram other than the Fourier transform.

/// Turns [..., samples] into [..., frames, length], as a view. Frames start `step` apart.
Tensor sliding_frames(const Tensor& x, const Expr& length, const Expr& step);

/// The sum of weights[k] * cos(k * angle) in float64, as the angle goes round once. A periodic
/// window stops one step short of the full turn.
Tensor cosine_window(const Expr& size, const std::vector<double>& weights, bool is_periodic);

/// [one-sided bins, bands] in float64: triangles whose corners are evenly spaced on the mel scale,
/// and rounded down to bins. The three frequencies are float64 of rank 0, in hertz.
Tensor mel_filter_bank(const Expr& bands, const Expr& fourier_length, const Tensor& sample_rate,
                       const Tensor& lowest, const Tensor& highest);

}  // namespace plait::ops
