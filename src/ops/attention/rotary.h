#pragma once

#include <string>

namespace plait::ops {

/// The attributes of the composite "rotary_embedding".
struct RotaryAttributes {
  bool is_interleaved;
};
inline std::string to_string(const RotaryAttributes& rotary) {
  return rotary.is_interleaved ? "interleaved" : "halves";
}

}  // namespace plait::ops
