#include <bit>
#include <numbers>

#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/signal/signal.h"

// A short transform is one composite, which the CPU has a kernel for and which elsewhere is a
// matrix product. A long one is split into short ones by Cooley and Tukey's method, or if its
// length is open or has no small factor, by Bluestein's.

namespace plait::ops {

namespace {

/// The lines of one task of the kernel then stay in the first-level cache.
constexpr int64_t short_line_limit = 512;
/// The longest transforms of other lengths that are one product. A real signal takes half the work.
constexpr int64_t direct_real_limit = 512;
constexpr int64_t direct_complex_limit = 128;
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

/// `parts` are the real parts of the lines, and perhaps the imaginary ones.
Tensors fourier_of_lines(const Tensors& parts, const Expr& bins, FourierSign sign) {
  const Expr& length = shape_of(parts[0]).back();
  const auto definition = [&](const Tensors& operands) -> Tensors {
    const Tensor steps = products_of_positions({length, bins}) % size_value(length);
    const auto product = [&](int part, int root) {
      return matmul(operands[2 + part], take(operands[root], steps, 0));
    };
    if (parts.size() == 1) return {product(0, 0), product(0, 1)};
    return {product(0, 0) - product(1, 1), product(0, 1) + product(1, 0)};
  };
  const auto derivative = [=](const Backward& backward) {
    const Tensors padded = map_each(backward.cotangents, [&](const Tensor& given) {
      const Tensor& model = backward.results[0];
      return pad_axis(Node::is_set(given) ? given : zeros_like(model), rank_of(model) - 1, 0,
                      length - bins, scalar_like(model, 0));
    });
    const auto opposite = static_cast<FourierSign>(-static_cast<int>(sign));
    return joined(Tensors(2), fourier_of_lines(padded, length, opposite));
  };
  const auto batching = [=](const Tensors& /*operands*/, const Tensors& all) {
    return fourier_of_lines(part(all, 2), bins, sign);
  };
  const Tensor roots = roots_of_unity(positions({length}, 0), length, sign, parts[0]);
  return composite(std::string(fourier_name), LineTransform{sign, bins.offset()},
                   joined({real(roots), imag(roots)}, parts), definition, {}, derivative, batching);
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

/// An open length that is a power of two gets a specialisation of its own, which is far faster.
std::optional<int64_t> as_power_of_two(const Expr& length) {
  int64_t power = 2 * direct_complex_limit;
  while (!assume_at_least(power, length)) power *= 2;
  return assume_at_least(power - 1, length) ? std::nullopt : std::optional(power);
}

/// The largest small factor up to the square root, or 1.
int64_t radix_for(int64_t length) {
  int64_t radix = short_line_limit;
  while (radix > 1 && (length % radix != 0 || radix * radix > length)) --radix;
  return radix;
}

}  // namespace

std::optional<Sizes> fourier_radices(int64_t length) {
  Sizes radices;
  const auto take_all = [&](int64_t radix) {
    for (; length > 1 && length % radix == 0; length /= radix) radices.push_back(radix);
  };
  // With an even radix last, the middle bin is an alternating sum, and so real for a real signal.
  for (const int64_t radix : {3, 5, 7, 11, 13}) take_all(radix);
  // One butterfly of 8 is better than a pass of 2, but more would run out of registers.
  if (length > 0 && length % 8 == 0 && std::countr_zero(static_cast<uint64_t>(length)) % 2 == 1) {
    radices.push_back(8);
    length /= 8;
  }
  for (const int64_t radix : {4, 2}) take_all(radix);
  return length == 1 ? std::optional(radices) : std::nullopt;
}

Tensor fourier_transform(const Tensor& x, const Expr& bins, FourierSign sign) {
  const Expr& length = shape_of(x).back();
  if (length.constant() && length.offset() <= short_line_limit && bins.constant() &&
      bins.offset() > 1 && fourier_radices(length.offset())) {
    const Tensors parts = fourier_of_lines(
        is_complex(x.dtype()) ? Tensors{real(x), imag(x)} : Tensors{x}, bins, sign);
    return complex(parts[0], parts[1]);
  }
  const int64_t direct_limit = is_complex(x.dtype()) ? direct_complex_limit : direct_real_limit;
  // A length that depends on data cannot choose a specialisation.
  if (depends_on_data(length) || assume_at_least(direct_limit, length)) {
    return fourier_by_product(x, bins, sign);
  }
  if (!assume_at_least(fourier_length_limit, length)) {
    fail<UnsupportedError>("a Fourier transform is limited to {} points", fourier_length_limit);
  }
  if (const std::optional<int64_t> known = as_power_of_two(length); known && length != *known) {
    const Shape shape = joined(part(shape_of(x), 0, rank_of(x) - 1), {*known});
    const Tensor whole = whole_fourier(reindex(x, shape, identity_indices(shape)), sign);
    return narrow(whole, rank_of(x) - 1, 0, bins);
  }
  const int64_t radix = radix_for(length.constant().value_or(1));
  const Tensor whole = radix > 1 ? fourier_by_factors(x, radix, sign) : fourier_by_chirp(x, sign);
  return narrow(whole, rank_of(x) - 1, 0, bins);
}

}  // namespace plait::ops
