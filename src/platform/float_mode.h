#pragma once

#include <cfenv>

namespace plait {

/// While this object lives, this thread rounds to nearest and keeps subnormals, whatever its owner
/// had set.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&saved_);
    fesetmode(FE_DFL_MODE);
  }
  ~DefaultFloatMode() { fesetmode(&saved_); }

  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  femode_t saved_{};
};

}  // namespace plait
