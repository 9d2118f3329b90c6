#pragma once

#include <string_view>

namespace plait {

/// truth -> token. The function fails the call with its attribute "message" unless the truth holds.
constexpr std::string_view require_truth = "plait.require";

void register_requirement_function();

}  // namespace plait
