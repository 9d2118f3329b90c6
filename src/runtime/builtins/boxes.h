#pragma once

#include <cstdint>
#include <string_view>

// A branch or a loop has results of fixed types. A tensor whose sizes are only known inside one
// therefore crosses its boundary in a box, for which the plan carries an int64 handle. Each box is
// opened once, which frees it, and 0 is an empty one.

namespace plait {

/// (handle, tensor) -> handle. The box holds its tensors one after another, all of one shape.
constexpr std::string_view add_to_box = "plait.add_to_box";
/// handle -> int64[1 + rank]: how many tensors the box holds, and their sizes.
constexpr std::string_view measure_box = "plait.measure_box";
/// (handle, sizes) -> (contents, token)
constexpr std::string_view open_box = "plait.open_box";

void register_box_functions();

/// Frees the boxes that a run on this thread leaves unopened.
class BoxScope {
 public:
  BoxScope();
  ~BoxScope();
  BoxScope(const BoxScope&) = delete;
  BoxScope& operator=(const BoxScope&) = delete;

 private:
  int64_t first_handle_;
};

}  // namespace plait
