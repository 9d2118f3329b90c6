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

/// While this object lives, this thread takes subnormal numbers for zero.
class FlushedSubnormals {
 public:
  FlushedSubnormals() {
    femode_t mode{};
    fegetmode(&mode);
#ifdef __x86_64__
    constexpr unsigned flush_results_and_operands = 0x8040;
    mode.__mxcsr |= flush_results_and_operands;
#else
    constexpr unsigned flush_to_zero = 1U << 24;
    mode |= flush_to_zero;
#endif
    fesetmode(&mode);
  }

 private:
  DefaultFloatMode restores_;
};

}  // namespace plait
