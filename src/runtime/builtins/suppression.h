#pragma once

#include <string_view>

namespace plait {

/// (boxes, scores, most for a class, overlap, and perhaps the least score) -> (rows of image, class
/// and box, their number). The attribute "is_centered" says how a box is given.
constexpr std::string_view non_max_suppression_name = "plait.non_max_suppression";

void register_suppression_function();

}  // namespace plait
