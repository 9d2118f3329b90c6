#include "graph/assumptions.h"

#include <utility>

#include "base/text.h"

namespace plait {
namespace {

thread_local Assumptions* innermost = nullptr;

Guard negated(const Guard& guard) {
  using enum Guard::Relation;
  if (guard.relation == Nonnegative) return {-guard.value - 1, Nonnegative};
  return {guard.value, guard.relation == Zero ? NotZero : Zero};
}

}  // namespace

Assumptions::Assumptions(std::optional<Sizes> example)
    : Assumptions(std::move(example), std::nullopt) {}

Assumptions::Assumptions(std::optional<Sizes> example, std::optional<int> input_symbols)
    : example_(std::move(example)),
      input_symbols_(example_ ? count(*example_) : input_symbols),
      entered_(innermost, this) {}

bool Assumptions::is_active() { return innermost != nullptr; }

Assumptions& Assumptions::current() {
  if (innermost == nullptr) throw NeedsExample();
  return *innermost;
}

bool Assumptions::decide(const Guard& likely) {
  const bool holds = !example_ || depends_on_data(likely.value) || likely.holds(*example_);
  const Guard guard = holds ? likely : negated(likely);
  if (!contains(guards_, guard)) guards_.push_back(guard);
  return holds;
}

int64_t Assumptions::specialize(const Expr& value) {
  if (depends_on_data(value)) {
    throw ArgumentError("a size that depends on data has no value while it is traced");
  }
  if (is_for_sole_specialization()) {
    fail<UnsupportedError>("{} decides the form of the program, so an export needs its size",
                           value);
  }
  if (!example_) throw NeedsExample();
  const int64_t number = evaluate(value, *example_);
  decide({value - number, Guard::Relation::Zero});
  return number;
}

Expr Assumptions::new_symbol() {
  if (!input_symbols_) throw NeedsExample();
  const int number = late_symbols_++;
  return Expr::symbol(*input_symbols_ + number, "count" + std::to_string(number));
}

bool Assumptions::depends_on_data(const Expr& value) const {
  return input_symbols_ && symbols_needed(value) > *input_symbols_;
}

std::vector<Guard> Assumptions::take_requirements(int first, int symbols) {
  const auto stays = [&](const Guard& guard) {
    return !depends_on_data(guard.value) || symbols_needed(guard.value) > symbols;
  };
  const auto taken = std::stable_partition(guards_.begin() + first, guards_.end(), stays);
  std::vector<Guard> requirements(taken, guards_.end());
  guards_.erase(taken, guards_.end());
  return requirements;
}

int Assumptions::symbol_count() const {
  return input_symbols_ ? *input_symbols_ + late_symbols_ : 0;
}

NoAssumptionsScope::NoAssumptionsScope() : ScopedValue(innermost, nullptr) {}

bool depends_on_data(const Expr& size) {
  return Assumptions::is_active() && Assumptions::current().depends_on_data(size);
}

bool assume_equal(const Expr& left, const Expr& right) {
  if (left == right) return true;
  const Expr difference = left - right;
  if (is_nonnegative(difference - 1) || is_nonnegative(-difference - 1)) return false;
  // Ordering the sign makes a == b and b == a the same guard.
  return Assumptions::current().decide({std::max(difference, -difference), Guard::Relation::Zero});
}

bool assume_at_least(const Expr& left, const Expr& right) {
  if (left.bounds().low >= right.bounds().high) return true;
  if (left.bounds().high < right.bounds().low) return false;
  const Expr difference = left - right;
  if (is_nonnegative(difference)) return true;
  if (is_nonnegative(-difference - 1)) return false;
  return Assumptions::current().decide({difference, Guard::Relation::Nonnegative});
}

int64_t specialize(const Expr& value) {
  return value.constant() ? value.offset() : Assumptions::current().specialize(value);
}

}  // namespace plait
