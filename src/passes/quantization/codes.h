#pragma once

#include <functional>
#include <optional>

#include "ops/quantization/dequantize.h"

// Finds the quantised tensor behind an operand of a product.

namespace plait {

/// The parts of an operand, each seen through the views and padding in front of it.
struct QuantizedOperand : ops::QuantizedParts {
  /// Whether the operand is (bytes - zero_point) * scale, which is what the kernels decode.
  bool is_linear_in_bytes() const;

  /// The `dequantize` composite that the parts were read from. Unset if they were spelled out.
  Tensor composite = {};
};

/// Reads the `dequantize` composite behind `tensor`, or matches (codes - zero_point) * scale for
/// codes that are bytes or half floats. `recode` is applied to the codes before any view, so that
/// what is stored is no larger than it was.
std::optional<QuantizedOperand> find_codes(
    const Tensor& tensor, const std::function<Tensor(const Tensor&)>& recode = nullptr);

bool has_byte_codes(const Tensor& tensor);
bool has_dequantize(const Function& function);

/// Makes a `dequantize` composite of each constant right operand that spells one out.
Function raise_quantized_weights(const Function& function);

/// `tensor` before a cast that only widened it.
Tensor narrowest_form(const Tensor& tensor);
/// `tensor` before a cast that rounded it to a half type.
Tensor before_rounding(const Tensor& tensor);

/// How many consecutive positions along `axis` share each element of a view. All do if it is unset.
int64_t sharing_along(const Tensor& parameter, int axis, int64_t length);

}  // namespace plait
