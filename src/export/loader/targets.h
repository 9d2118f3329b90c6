#pragma once

#include <array>
#include <string>

namespace plait::exports {

/// The targets that an export can be compiled for. Each of x86-64's levels includes those before
/// it.
constexpr std::array<std::string_view, 4> target_names{"x86-64-v2", "x86-64-v3", "x86-64-v4",
                                                       "aarch64"};

/// Names the features of the target that this CPU lacks, or gives an empty string.
std::string missing_features(std::string_view target);

}  // namespace plait::exports
