#include "binding.h"
#include "plait/image.h"

namespace plait::python {

void bind_images(nb::module_& module) {
  using Factors = std::variant<double, std::vector<double>>;
  module.def(
      "interpolate",
      [](const Tensor& x, const std::optional<SizeList>& size,
         const std::optional<Factors>& factors, const std::string& mode,
         std::optional<bool> align_corners, bool antialias) {
        std::vector<double> each;
        if (factors) {
          const auto* single = std::get_if<double>(&*factors);
          each = single != nullptr ? std::vector{*single} : std::get<1>(*factors);
        }
        return interpolate(
            x, {size.value_or(SizeList()), each, mode, align_corners.value_or(false), antialias});
      },
      "x"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest",
      "align_corners"_a = nb::none(), nb::kw_only(), "antialias"_a = false,
      "Resizes the spatial axes of [batch, channels, spatial...], to a size or by a factor.\n\n"
      "`mode` is 'nearest', 'nearest-exact', 'area', 'bicubic' for two axes, or 'linear', "
      "'bilinear' and 'trilinear' for one, two and three.");
  module.def(
      "grid_sample", grid_sample, "x"_a, "grid"_a, "mode"_a = "bilinear",
      "padding_mode"_a = "zeros", "align_corners"_a = false,
      "Reads [batch, channels, spatial...] at the points [batch, spatial..., coordinates].\n\n"
      "Coordinates go from -1 to 1, and the first is along the last axis. `mode` is 'bilinear', "
      "'nearest' or 'bicubic', and `padding_mode` is 'zeros', 'border' or 'reflection'.");
  module.def(
      "affine_grid", affine_grid, "theta"_a, "size"_a, "align_corners"_a = false,
      "The grid with which `grid_sample` applies affine maps, for a result of shape `size`.");
  module.def(
      "pixel_shuffle", pixel_shuffle, "x"_a, "upscale_factor"_a,
      "Spreads the channels of [..., channels, height, width] over square blocks of pixels.");
  module.def("pixel_unshuffle", pixel_unshuffle, "x"_a, "downscale_factor"_a,
             "The inverse of `pixel_shuffle`.");
}

}  // namespace plait::python
