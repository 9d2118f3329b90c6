#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/containers.h"
#include "base/shape.h"

namespace plait {

/// A trace throws this error when it cannot go on without seeing real inputs.
class NeedsExample : public Error {
 public:
  NeedsExample() : Error("compiling this graph takes example inputs") {}
};

/// Tells a size from data across traces, whose late symbols may be numbered differently. It is the
/// origin of the node that binds the size, and how many others with that origin came before.
using SizeOrigin = std::pair<std::string, int>;
/// The sizes from data that a run has found.
using MeasuredSizes = std::map<SizeOrigin, int64_t>;

/// What a trace knows about its symbols. The *early* ones have their values before the plan runs,
/// and the *late* ones, which follow them, are bound from data on its way.
struct KnownSymbols {
  /// Gives nothing if `value` has a symbol whose value is not known.
  std::optional<int64_t> evaluate(const Expr& value) const;
  std::optional<bool> holds(const Guard& guard) const;
  /// Gives the next late symbol its value in the example, if there is one.
  void add_late_symbol(const SizeOrigin& origin);

  /// The number of early symbols. Without it, there can be no late ones.
  std::optional<int> early;
  /// The values in the call that is being compiled for. Those of late symbols come from `measured`,
  /// and are -1 otherwise.
  std::optional<Sizes> example;
  /// Whether the program has no other specialisation to turn to.
  bool is_sole = false;
  /// What another specialisation has found in the same call.
  MeasuredSizes measured = {};
};

/// Collects the guards of the trace that runs on this thread while it lives.
class Assumptions {
 public:
  /// `example` holds the value of each symbol in the call that is being compiled for, if any.
  explicit Assumptions(const std::optional<Sizes>& example);
  Assumptions(KnownSymbols known, std::vector<Guard> guards);

  static bool is_active();
  static Assumptions& current();
  bool is_for_sole_specialization() const { return known_.is_sole; }
  const KnownSymbols& known() const { return known_; }
  /// Gives an early symbol its value in the example.
  void define(int symbol, int64_t value) { known_.example.value().at(symbol) = value; }

  /// Decides whether `likely` holds for the example. It is taken to hold if that does not tell.
  /// Either answer becomes a guard.
  bool decide(const Guard& likely);

  /// Gives the value in the example, which becomes a guard.
  int64_t specialize(const Expr& value);

  Expr new_late_symbol(const std::string& origin);
  /// The symbols from `first` on belong to code that is thrown away, so others get their origins.
  void discard_late_symbols(int first);
  const std::vector<SizeOrigin>& late_origins() const { return late_origins_; }
  bool depends_on_data(const Expr& value) const;

  const std::vector<Guard>& guards() const { return guards_; }
  /// All guards on late symbols, with those that `take_requirements` has removed.
  const std::vector<Guard>& late_decisions() const { return late_decisions_; }
  /// Whether any of those was made without the symbols' values.
  bool has_guessed_about_data() const;
  /// Removes and returns the guards from number `first` on that depend on data, and on no symbol
  /// from `symbols` on.
  std::vector<Guard> take_requirements(int first, int symbols);
  int symbol_count() const;

 private:
  KnownSymbols known_;
  std::vector<Guard> guards_;
  std::vector<Guard> late_decisions_;
  std::vector<SizeOrigin> late_origins_;
  std::map<std::string, int> symbols_by_origin_;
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

/// Whether `size` has a late symbol. If what is assumed about such a size turns out false, a model
/// starts the call again with another specialisation, and any other program fails.
bool depends_on_data(const Expr& size);

}  // namespace plait
