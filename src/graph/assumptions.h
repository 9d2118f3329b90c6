#pragma once

#include <optional>
#include <vector>

#include "base/shape.h"

namespace plait {

/// Thrown by a trace that cannot go on without seeing real inputs.
class NeedsExample : public Error {
 public:
  NeedsExample() : Error("compiling this graph takes example inputs") {}
};

/// Collects the guards of the trace that runs on this thread while it lives.
class Assumptions {
 public:
  /// `example` holds the value of each symbol in the call that is being compiled for, if any.
  explicit Assumptions(std::optional<Sizes> example);
  ~Assumptions();
  Assumptions(const Assumptions&) = delete;
  Assumptions& operator=(const Assumptions&) = delete;

  static bool is_active();
  static Assumptions& current();

  /// Whether `likely` holds for the example. Without an example it is taken to. Either answer
  /// becomes a guard.
  bool decide(const Guard& likely);

  /// The value in the example, which becomes a guard.
  int64_t specialize(const Expr& value);

  const std::vector<Guard>& guards() const { return guards_; }

 private:
  std::optional<Sizes> example_;
  std::vector<Guard> guards_;
  Assumptions* previous_;
};

/// These answer by proof where they can, and otherwise ask the current Assumptions. Phrase the
/// question so that "yes" is the usual case.
bool assume_equal(const Expr& left, const Expr& right);
bool assume_at_least(const Expr& left, const Expr& right);
int64_t specialize(const Expr& value);

}  // namespace plait
