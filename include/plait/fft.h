#pragma once

#include <optional>
#include <string_view>

#include "plait/tensor.h"
#include "plait/types.h"

// Discrete Fourier transforms of any length, as the array API standard defines them. Half types
// are transformed as float32, and integers in the default float type.
//
// `n` and `s` are lengths to crop the input to, or to pad it to with zeros. `norm` says which
// direction divides by the number of points: "backward", "forward", or "ortho" for the root of that
// number in both.

namespace plait::fft {

PLAIT_API Tensor fft(const Tensor& x, const std::optional<Size>& n = {}, int64_t axis = -1,
                     std::string_view norm = "backward");
PLAIT_API Tensor ifft(const Tensor& x, const std::optional<Size>& n = {}, int64_t axis = -1,
                      std::string_view norm = "backward");

/// The first n / 2 + 1 bins of a real signal's transform. The others are their conjugates.
PLAIT_API Tensor rfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t axis = -1,
                      std::string_view norm = "backward");
/// The real signal of length `n` that has these bins. By default `n` is 2 * (bins - 1).
PLAIT_API Tensor irfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t axis = -1,
                       std::string_view norm = "backward");

/// The real spectrum, of length `n`, of a signal with Hermitian symmetry whose first half is `x`.
PLAIT_API Tensor hfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t axis = -1,
                      std::string_view norm = "backward");
PLAIT_API Tensor ihfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t axis = -1,
                       std::string_view norm = "backward");

/// Transforms over several axes: by default all, or one of the last for each size in `s`. A size of
/// -1 is that of the input. The real transforms halve the last of `axes`.
PLAIT_API Tensor fftn(const Tensor& x, const std::optional<SizeList>& s = {}, const Axes& axes = {},
                      std::string_view norm = "backward");
PLAIT_API Tensor ifftn(const Tensor& x, const std::optional<SizeList>& s = {},
                       const Axes& axes = {}, std::string_view norm = "backward");
PLAIT_API Tensor rfftn(const Tensor& x, const std::optional<SizeList>& s = {},
                       const Axes& axes = {}, std::string_view norm = "backward");
PLAIT_API Tensor irfftn(const Tensor& x, const std::optional<SizeList>& s = {},
                        const Axes& axes = {}, std::string_view norm = "backward");

/// The frequency of each bin of `fft` or of `rfft`, for `n` samples that are `d` apart.
PLAIT_API Tensor fftfreq(const Size& n, double d = 1, DType dtype = default_dtype());
PLAIT_API Tensor rfftfreq(const Size& n, double d = 1, DType dtype = default_dtype());

/// Moves frequency 0 to the middle of each of `axes`, and back.
PLAIT_API Tensor fftshift(const Tensor& x, const Axes& axes = {});
PLAIT_API Tensor ifftshift(const Tensor& x, const Axes& axes = {});

}  // namespace plait::fft
