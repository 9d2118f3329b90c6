#pragma once

#include <optional>
#include <vector>

#include "base/containers.h"
#include "base/shape.h"

namespace plait {

/// A trace throws this error when it cannot go on without seeing real inputs.
class NeedsExample : public Error {
 public:
  NeedsExample() : Error("compiling this graph takes example inputs") {}
};

/// Collects the guards of the trace that runs on this thread while it lives.
class Assumptions {
 public:
  /// `example` holds the value of each symbol in the call that is being compiled for, if any.
  explicit Assumptions(std::optional<Sizes> example);
  /// Makes the assumptions of a program that has no other specialisation to turn to, and whose
  /// inputs have `input_symbols` symbols.
  static Assumptions for_sole_specialization(int input_symbols) {
    return {std::nullopt, input_symbols};
  }

  static bool is_active();
  static Assumptions& current();
  bool is_for_sole_specialization() const { return !example_ && input_symbols_; }

  /// Decides whether `likely` holds for the example. It is taken to hold if there is no example, or
  /// if it depends on data. Either answer becomes a guard.
  bool decide(const Guard& likely);

  /// Gives the value in the example, which becomes a guard.
  int64_t specialize(const Expr& value);

  /// Symbols past those of the inputs are bound while the plan runs.
  Expr new_symbol();
  bool depends_on_data(const Expr& value) const;

  const std::vector<Guard>& guards() const { return guards_; }
  /// Removes and returns the guards from number `first` on that depend on data, and on no symbol
  /// from `symbols` on.
  std::vector<Guard> take_requirements(int first, int symbols);
  int symbol_count() const;

 private:
  Assumptions(std::optional<Sizes> example, std::optional<int> input_symbols);

  std::optional<Sizes> example_;
  std::optional<int> input_symbols_;
  std::vector<Guard> guards_;
  int late_symbols_ = 0;
  const ScopedValue<Assumptions*> entered_;
};

/// Hides this thread's Assumptions while it lives. A program that is compiled in the middle of
/// another's trace has symbols of its own, about which that trace's example says nothing.
struct NoAssumptionsScope : ScopedValue<Assumptions*> {
  NoAssumptionsScope();
};

/// The `assume_` functions answer by proof where they can, and otherwise ask the current
/// Assumptions. Phrase the question so that "yes" is the usual case.
bool assume_equal(const Expr& left, const Expr& right);
bool assume_at_least(const Expr& left, const Expr& right);
int64_t specialize(const Expr& value);

/// Whether `size` has a symbol that the plan binds on its way. What is assumed about such a size
/// cannot choose a specialisation: if it turns out false, the call fails.
bool depends_on_data(const Expr& size);

}  // namespace plait
