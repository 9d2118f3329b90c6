#include <numbers>

#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/signal/signal.h"

// A short transform is one matrix product. A long one is split into short ones by Cooley and
// Tukey's method, or if its length is open or has no small factor, by Bluestein's.

namespace plait::ops {

namespace {

/// The longest transforms that are one product. A real signal takes half the work, or less.
constexpr int64_t direct_real_limit = 512;
constexpr int64_t direct_complex_limit = 128;
constexpr int64_t radix_limit = 64;
/// The squares of positions must fit int64.
constexpr int64_t fourier_length_limit = int64_t{1} << 30;

/// exp(sign * 2 pi i * steps / period), in the precision of `like`. Whole turns are dropped in
/// integers, so that a large angle loses no digits.
Tensor roots_of_unity(const Tensor& steps, const Expr& period, FourierSign sign,
                      const Tensor& like) {
  const Tensor turns =
      cast(positions({period}, 0), DType::Float64) / cast(size_value(period), DType::Float64);
  const Tensor angles = turns * (2 * std::numbers::pi * static_cast<int>(sign));
  // A residue of pi's rounding would give the last bin of a real signal a phase of random sign.
  const Tensor sine = where(turns == 0.5, 0, sin(angles));
  const DType dtype = real_type(like.dtype());
  return take(complex(cast(cos(angles), dtype), cast(sine, dtype)), steps % size_value(period), 0);
}

Tensor products_of_positions(const Shape& matrix) {
  return positions(matrix, 0) * positions(matrix, 1);
}

Tensor fourier_by_product(const Tensor& x, const Expr& bins, FourierSign sign) {
  const Expr& length = shape_of(x).back();
  const Tensor roots = roots_of_unity(products_of_positions({length, bins}), length, sign, x);
  if (is_complex(x.dtype())) return matmul(x, roots);
  return complex(matmul(x, real(roots)), matmul(x, imag(roots)));
}

Tensor whole_fourier(const Tensor& x, FourierSign sign) {
  return fourier_transform(x, shape_of(x).back(), sign);
}

/// Takes each signal as a matrix of `radix` rows, and transforms its columns and then its rows.
Tensor fourier_by_factors(const Tensor& x, int64_t radix, FourierSign sign) {
  const Expr& length = shape_of(x).back();
  const Expr width = floor_divide(length, radix);
  const Expr signals = element_count(part(shape_of(x), 0, rank_of(x) - 1));
  const Tensor columns = whole_fourier(matrix_transpose(reshape(x, {signals, radix, width})), sign);
  const Tensor twiddles = roots_of_unity(products_of_positions({width, radix}), length, sign, x);
  const Tensor rows = whole_fourier(matrix_transpose(columns * twiddles), sign);
  return reshape(matrix_transpose(rows), shape_of(x));
}

/// As j k = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution with a chirp, which
/// transforms of any larger size can compute. An open length costs a specialisation for each power
/// of two.
Tensor fourier_by_chirp(const Tensor& x, FourierSign sign) {
  const int last = rank_of(x) - 1;
  const Expr& length = shape_of(x)[last];
  int64_t size = 2 * direct_complex_limit;
  while (!assume_at_least(size, length * 2 - 1)) size *= 2;
  const auto chirp = [&](const Tensor& place) {
    return roots_of_unity(place * place, length * 2, sign, x);
  };
  const Tensor factors = chirp(positions({length}, 0));
  const Tensor signal = pad_axis(x * factors, last, 0, size - length, zeros({}, factors.dtype()));
  const Tensor lag = positions({size}, 0);
  const Tensor filter = conj(chirp(minimum(lag, size - lag))) * (1.0 / static_cast<double>(size));
  const Tensor spectrum =
      whole_fourier(signal, FourierSign::Forward) * whole_fourier(filter, FourierSign::Forward);
  return narrow(whole_fourier(spectrum, FourierSign::Inverse), last, 0, length) * factors;
}

/// The largest small factor up to the square root, or 1.
int64_t radix_for(int64_t length) {
  int64_t radix = radix_limit;
  while (radix > 1 && (length % radix != 0 || radix * radix > length)) --radix;
  return radix;
}

}  // namespace

Tensor fourier_transform(const Tensor& x, const Expr& bins, FourierSign sign) {
  const Expr& length = shape_of(x).back();
  const int64_t direct_limit = is_complex(x.dtype()) ? direct_complex_limit : direct_real_limit;
  // A length that depends on data cannot choose a specialisation.
  if (depends_on_data(length) || assume_at_least(direct_limit, length)) {
    return fourier_by_product(x, bins, sign);
  }
  if (!assume_at_least(fourier_length_limit, length)) {
    fail<UnsupportedError>("a Fourier transform is limited to {} points", fourier_length_limit);
  }
  const int64_t radix = radix_for(length.constant().value_or(1));
  const Tensor whole = radix > 1 ? fourier_by_factors(x, radix, sign) : fourier_by_chirp(x, sign);
  return narrow(whole, rank_of(x) - 1, 0, bins);
}

}  // namespace plait::ops
