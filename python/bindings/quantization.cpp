#include "plait/quantization.h"

#include "binding.h"

namespace plait::python {

void bind_quantization(nb::module_& module, TensorClass& /*tensor*/) {
  module.def("quantize", &quantize, "x"_a, "scale"_a, "zero_point"_a = nb::none(), nb::kw_only(),
             "dtype"_a = nb::none(), "axis"_a = -1, "block_size"_a = 0,
             R"(The codes round(x / scale) + zero_point, with ties to even and saturating.

Their type is `dtype`, or else that of the zero point, or else int8. The scale and the zero point
are shared as for `dequantize`.)");
  module.def("dequantize", &dequantize, "codes"_a, "scale"_a, "zero_point"_a = nb::none(),
             nb::kw_only(), "axis"_a = -1, "block_size"_a = 0,
             R"((codes - zero_point) * scale, in the type of the scale.

A scale or zero point of one element serves the whole tensor, and a vector has one for each position
along `axis`. With a `block_size`, it has the shape of the codes, but one element for each block
along `axis`. A zero point has the type of the codes, or is an int. If the operands are frozen, a
product in a compiled function reads the codes packed.)");
}

}  // namespace plait::python
