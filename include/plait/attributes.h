#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace plait {

/// The settings of one call of an extern function.
using Attribute = std::variant<bool, int64_t, double, std::string>;
using Attributes = std::map<std::string, Attribute>;

}  // namespace plait
