#include "plait/fft.h"

#include "ops/core/core.h"
#include "ops/signal/signal.h"

namespace plait::fft {

using namespace ops;

namespace {

Tensor cropped_or_padded(const Tensor& x, const Expr& length) {
  return pad_axis(x, rank_of(x) - 1, 0, length - shape_of(x).back(), zeros({}, x.dtype()));
}

/// Each bin stands for its conjugate too, unless it is its own mirror image.
Tensor real_signal_from_bins(const Tensor& bins, const Expr& length) {
  const Tensor kept = cropped_or_padded(bins, one_sided_bins(length));
  const Tensor bin = positions({one_sided_bins(length)}, 0);
  const Tensor weighted = where((bin == 0) | (bin * 2 == size_value(length)), kept, kept + kept);
  return real(fourier_transform(cropped_or_padded(weighted, length), length, FourierSign::Inverse));
}

/// Which side of a transform is real. The other side then holds only the one-sided bins.
enum class RealSide : uint8_t { Neither, Input, Output };

/// What tells the public transforms apart. `name` is the one to blame.
struct TransformKind {
  Tensor along_axis(const Tensor& given, const std::optional<Size>& n, int64_t axis,
                    std::string_view norm) const {
    const int along = normalize_axis(axis, rank_of(given), name);
    const Tensor x = swapaxes(checked_signal(given), along, -1);
    const Expr& size = shape_of(x).back();
    const Expr length = n ? n->formula() : real_side == RealSide::Output ? (size - 1) * 2 : size;
    if (!assume_at_least(length, real_side == RealSide::Neither ? 0 : 1)) {
      fail<ArgumentError>("{}: a signal cannot have {} points", name, length);
    }
    const Tensor y =
        real_side == RealSide::Output
            ? real_signal_from_bins(x, length)
            : fourier_transform(cropped_or_padded(x, length),
                                real_side == RealSide::Input ? one_sided_bins(length) : length,
                                sign);
    return swapaxes(normalized(y, length, norm), along, -1);
  }

  Tensor over_axes(const Tensor& x, const std::optional<SizeList>& sizes, const Axes& axes,
                   std::string_view norm) const {
    Sizes listed = listed_axes(axes, rank_of(x));
    if (sizes && !axes.listed() && count(*sizes) < count(listed)) {
      listed = part(listed, count(listed) - count(*sizes), count(listed));
    }
    const std::vector<int> chosen = normalize_axes(listed, rank_of(x), name);
    if (sizes && count(*sizes) != count(chosen)) {
      fail<ArgumentError>("{}: expected {} sizes, got [{}]", name, count(chosen), join(*sizes));
    }
    if (chosen.empty() && real_side != RealSide::Neither) {
      fail<ArgumentError>("{}: there must be an axis to transform", name);
    }
    Tensor y = checked_signal(x);
    if (chosen.empty()) return is_complex(y.dtype()) ? y : complex(y, 0);
    // The real side is at the last axis, which so comes first for an input and last for an output.
    std::vector<int> order = sequence(0, count(chosen));
    if (real_side != RealSide::Output) std::ranges::reverse(order);
    for (const int n : order) {
      std::optional<Size> length;
      if (sizes) length = (*sizes)[n].formula() == -1 ? x.size(chosen[n]) : (*sizes)[n];
      const TransformKind step{name, sign, n == count(chosen) - 1 ? real_side : RealSide::Neither};
      y = step.along_axis(y, length, chosen[n], norm);
    }
    return y;
  }

  Tensor checked_signal(const Tensor& x) const {
    return is_complex(x.dtype()) && real_side != RealSide::Input ? x
                                                                 : widen(as_real_float(x, name));
  }

  Tensor normalized(const Tensor& y, const Expr& length, std::string_view norm) const {
    const Tensor points = cast(size_value(length), real_type(y.dtype()));
    if (norm == "ortho") return y * rsqrt(points);
    if (norm != "forward" && norm != "backward") {
      fail<ArgumentError>(R"({}: norm must be "backward", "ortho" or "forward", not {})", name,
                          quote(norm));
    }
    return (norm == "forward") == (sign == FourierSign::Forward) ? y * reciprocal(points) : y;
  }

  std::string_view name;
  FourierSign sign;
  RealSide real_side = RealSide::Neither;
};

/// A Hermitian transform is the real one of the other direction, so the two scalings trade places.
std::string_view opposite_norm(std::string_view norm) {
  if (norm == "forward") return "backward";
  return norm == "backward" ? "forward" : norm;
}

Tensor bin_frequencies(const Size& n, double spacing, DType dtype, bool is_one_sided) {
  const std::string_view name = is_one_sided ? "rfftfreq" : "fftfreq";
  if (!is_float(dtype)) refuse_type(name, dtype);
  const Expr length = checked_shape({n}, name)[0];
  Tensor bins = positions({is_one_sided ? one_sided_bins(length) : length}, 0);
  if (!is_one_sided) bins = where(bins * 2 < n, bins, bins - n);
  const Tensor duration = cast(size_value(length), DType::Float64) * spacing;
  return cast(cast(bins, DType::Float64) / duration, dtype);
}

Tensor roll_by_halves(const Tensor& x, const Axes& axes, int direction, std::string_view name) {
  Tensor y = x;
  for (const int axis : normalize_axes(listed_axes(axes, rank_of(x)), rank_of(x), name)) {
    y = roll(y, {x.size(axis) / 2 * direction}, axis);
  }
  return y;
}

}  // namespace

Tensor fft(const Tensor& x, const std::optional<Size>& n, int64_t axis, std::string_view norm) {
  return TransformKind{"fft", FourierSign::Forward}.along_axis(x, n, axis, norm);
}

Tensor fftn(const Tensor& x, const std::optional<SizeList>& s, const Axes& axes,
            std::string_view norm) {
  return TransformKind{"fftn", FourierSign::Forward}.over_axes(x, s, axes, norm);
}

Tensor ifft(const Tensor& x, const std::optional<Size>& n, int64_t axis, std::string_view norm) {
  return TransformKind{"ifft", FourierSign::Inverse}.along_axis(x, n, axis, norm);
}

Tensor ifftn(const Tensor& x, const std::optional<SizeList>& s, const Axes& axes,
             std::string_view norm) {
  return TransformKind{"ifftn", FourierSign::Inverse}.over_axes(x, s, axes, norm);
}

Tensor rfft(const Tensor& x, const std::optional<Size>& n, int64_t axis, std::string_view norm) {
  return TransformKind{"rfft", FourierSign::Forward, RealSide::Input}.along_axis(x, n, axis, norm);
}

Tensor rfftn(const Tensor& x, const std::optional<SizeList>& s, const Axes& axes,
             std::string_view norm) {
  return TransformKind{"rfftn", FourierSign::Forward, RealSide::Input}.over_axes(x, s, axes, norm);
}

Tensor irfft(const Tensor& x, const std::optional<Size>& n, int64_t axis, std::string_view norm) {
  return TransformKind{"irfft", FourierSign::Inverse, RealSide::Output}.along_axis(x, n, axis,
                                                                                   norm);
}

Tensor irfftn(const Tensor& x, const std::optional<SizeList>& s, const Axes& axes,
              std::string_view norm) {
  return TransformKind{"irfftn", FourierSign::Inverse, RealSide::Output}.over_axes(x, s, axes,
                                                                                   norm);
}

Tensor hfft(const Tensor& x, const std::optional<Size>& n, int64_t axis, std::string_view norm) {
  const TransformKind kind{"hfft", FourierSign::Inverse, RealSide::Output};
  return kind.along_axis(conj(kind.checked_signal(x)), n, axis, opposite_norm(norm));
}

Tensor ihfft(const Tensor& x, const std::optional<Size>& n, int64_t axis, std::string_view norm) {
  return TransformKind{"ihfft", FourierSign::Inverse, RealSide::Input}.along_axis(x, n, axis, norm);
}

Tensor fftfreq(const Size& n, double d, DType dtype) { return bin_frequencies(n, d, dtype, false); }
Tensor rfftfreq(const Size& n, double d, DType dtype) { return bin_frequencies(n, d, dtype, true); }

Tensor fftshift(const Tensor& x, const Axes& axes) {
  return roll_by_halves(x, axes, 1, "fftshift");
}

Tensor ifftshift(const Tensor& x, const Axes& axes) {
  return roll_by_halves(x, axes, -1, "ifftshift");
}

}  // namespace plait::fft
