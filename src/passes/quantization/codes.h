#pragma once

#include <functional>
#include <optional>

#include "graph/node.h"

// Finds the narrow values that a tensor was dequantised from.

namespace plait {

/// A tensor as (codes - zero) * scale. All three have its shape, and the last two may be unset.
struct Codes {
  Tensor codes;
  Tensor zero = {};
  Tensor scale = {};
};

/// The codes are bytes, or of a half type. The search goes through views and padding, and applies
/// `recode` to the codes before those, so that what is stored is no larger than it was.
std::optional<Codes> find_codes(const Tensor& tensor,
                                const std::function<Tensor(const Tensor&)>& recode = nullptr);

bool has_byte_codes(const Tensor& tensor);

/// `tensor` before a cast that only widened it.
Tensor narrowest_form(const Tensor& tensor);

/// How many consecutive positions along `axis` share each element of a view. All, if it is unset.
int64_t sharing_along(const Tensor& parameter, int axis, int64_t length);

}  // namespace plait
