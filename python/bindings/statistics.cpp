#include "plait/statistics.h"

#include "binding.h"

namespace plait::python {

void bind_statistics(nb::module_& module) {
  const auto with_tolerance = [&](const char* name, decltype(&isclose) function, const char* doc) {
    module.def(name, function, "x1"_a, "x2"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8,
               "equal_nan"_a = false, doc);
  };
  with_tolerance("isclose", isclose, "abs(x1 - x2) <= atol + rtol * abs(x2), or else x1 == x2.");
  with_tolerance("allclose", allclose, "Whether `isclose` holds everywhere.");
  module.def(
      "quantile",
      [](const Tensor& x, nb::handle q, const Axes& axis, bool keepdims) {
        return quantile(x, to_tensor(from_package("_arrays", "asarray")(q, "dtype"_a = "float64")),
                        axis, keepdims);
      },
      "x"_a, "q"_a, nb::kw_only(), "axis"_a = nb::none(), "keepdims"_a = false,
      "Interpolates linearly between the sorted elements. The axes of q come first.");
  module.def("median", &median, "x"_a, nb::kw_only(), "axis"_a = nb::none(), "keepdims"_a = false,
             "The middle element, or the mean of the two. It is NaN if any element is.");
  module.def("segment_sum", &segment_sum, "data"_a, "segment_ids"_a, "num_segments"_a = nb::none(),
             Unlocked(),
             "The sum of the rows that have each number. One out of range is an error.");
  module.def("bincount", &bincount, "x"_a, "weights"_a = nb::none(), "minlength"_a = 0,
             nb::kw_only(), "length"_a = nb::none(), Unlocked(),
             "How often each integer from 0 on occurs. `length` fixes the size of the result.");
  module.def(
      "histogram",
      [](const Tensor& x, nb::handle bins, const std::optional<std::pair<Operand, Operand>>& range,
         const std::optional<Tensor>& weights, bool density) {
        const std::optional<Operand> plain = operand_from(bins);
        const Operand given = plain ? *plain : to_tensor(bins);
        const auto [counts, edges] =
            without_gil([&] { return histogram(x, given, range, weights, density); });
        return std::pair(counts, edges);
      },
      "x"_a, "bins"_a = 10, "range"_a = nb::none(), nb::kw_only(), "weights"_a = nb::none(),
      "density"_a = false,
      "The counts and the edges, for a number of equal bins or for given edges.");
  module.def("interp", &interp, "x"_a, "xp"_a, "fp"_a, "left"_a = nb::none(),
             "right"_a = nb::none(), "The line through the points (xp, fp), whose xp ascend.");
}

}  // namespace plait::python
