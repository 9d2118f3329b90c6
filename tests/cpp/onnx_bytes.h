#pragma once

#include <string>

// ONNX models written by hand, short enough that each tag and length is one byte.

namespace plait::testing {

inline std::string field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

inline std::string field(int number, int value) {
  return {static_cast<char>(number << 3), static_cast<char>(value)};
}

/// Of any shape.
inline const std::string float_tensor = field(1, field(1, 1));

/// The model y = node(x), where `type` is that of both.
inline std::string model_bytes(const std::string& node, const std::string& type) {
  const std::string graph = field(1, field(1, "x") + field(2, "y") + node) +
                            field(11, field(1, "x") + field(2, type)) +
                            field(12, field(1, "y") + field(2, type));
  return field(1, 9) + field(7, graph) + field(8, field(2, 20)) +
         field(8, field(1, "example") + field(2, 1));
}

}  // namespace plait::testing
