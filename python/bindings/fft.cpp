#include "plait/fft.h"

#include "binding.h"

namespace plait::python {

void bind_fft(nb::module_& module) {
  nb::module_ transforms = module.def_submodule("fft",
                                                "The array API standard's Fourier transforms. `n` "
                                                "and `s` crop the input or pad it with zeros, "
                                                "and `norm` is 'backward', 'ortho' or 'forward'.");
  const auto along_axis = [&](const char* name, decltype(&fft::fft) function, const char* doc) {
    transforms.def(name, function, "x"_a, nb::kw_only(), "n"_a = nb::none(), "axis"_a = -1,
                   "norm"_a = "backward", doc);
  };
  along_axis("fft", fft::fft, "The discrete Fourier transform along one axis.");
  along_axis("ifft", fft::ifft, "The inverse of `fft`.");
  along_axis("rfft", fft::rfft, "The first n // 2 + 1 bins of a real signal's transform.");
  along_axis("irfft", fft::irfft, "The inverse of `rfft`. By default `n` is 2 * (bins - 1).");
  along_axis("hfft", fft::hfft, "The real spectrum of a Hermitian signal, given its first half.");
  along_axis("ihfft", fft::ihfft, "The inverse of `hfft`.");

  const auto over_axes = [&](const char* name, decltype(&fft::fftn) function, const char* doc) {
    transforms.def(name, function, "x"_a, nb::kw_only(), "s"_a = nb::none(), "axes"_a = nb::none(),
                   "norm"_a = "backward", doc);
  };
  over_axes("fftn", fft::fftn, "The transform over several axes, by default all.");
  over_axes("ifftn", fft::ifftn, "The inverse of `fftn`.");
  over_axes("rfftn", fft::rfftn, "`fftn` of real numbers, with half of the last of `axes`.");
  over_axes("irfftn", fft::irfftn, "The inverse of `rfftn`.");

  const auto frequencies = [&](const char* name, decltype(&fft::fftfreq) function,
                               const char* doc) {
    transforms.def(
        name,
        [function](const Size& n, double d, std::optional<DType> dtype, nb::handle device) {
          return placed(function(n, d, dtype.value_or(default_dtype())), device);
        },
        "n"_a, nb::kw_only(), "d"_a = 1.0, "dtype"_a = nb::none(), "device"_a = nb::none(), doc);
  };
  frequencies("fftfreq", fft::fftfreq, "The frequencies of `fft`, for `n` samples `d` apart.");
  frequencies("rfftfreq", fft::rfftfreq, "The frequencies of `rfft`, for `n` samples `d` apart.");

  transforms.def("fftshift", fft::fftshift, "x"_a, nb::kw_only(), "axes"_a = nb::none(),
                 "Moves frequency 0 to the middle of each of `axes`.");
  transforms.def("ifftshift", fft::ifftshift, "x"_a, nb::kw_only(), "axes"_a = nb::none(),
                 "The inverse of `fftshift`.");
}

}  // namespace plait::python
