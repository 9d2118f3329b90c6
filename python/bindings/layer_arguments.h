#pragma once

#include "binding.h"
#include "plait/convolution.h"
#include "plait/nn.h"

// What the bindings of the layer operators, of `nn` and of `optim` share.

namespace plait::python {

/// One number for all spatial axes, or one for each.
using Numbers = std::variant<int64_t, PerAxis>;
/// Those, where an axis may also have a pair (before, after); or "same" or "valid".
using PaddingArgument =
    std::variant<int64_t, std::string,
                 std::vector<std::variant<int64_t, std::pair<int64_t, int64_t>>>>;

PerAxis per_axis(const Numbers& numbers);
Padding to_padding(const PaddingArgument& padding);

void bind_nn(nb::module_ module);

}  // namespace plait::python
