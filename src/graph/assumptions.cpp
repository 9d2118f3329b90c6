#include "graph/assumptions.h"

#include <span>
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

std::optional<int64_t> KnownSymbols::evaluate(const Expr& value) const {
  bool is_known = example.has_value();
  for_each_variable(value, [&](const Atom& symbol) {
    is_known = is_known && symbol.id < count(*example) && (*example)[symbol.id] >= 0;
  });
  return is_known ? std::optional(plait::evaluate(value, example.value())) : std::nullopt;
}

std::optional<bool> KnownSymbols::holds(const Guard& guard) const {
  return evaluate(guard.value) ? std::optional(guard.holds(example.value())) : std::nullopt;
}

void KnownSymbols::add_late_symbol(const SizeOrigin& origin) {
  if (example) example->push_back(measured.contains(origin) ? measured.at(origin) : -1);
}

Assumptions::Assumptions(const std::optional<Sizes>& example)
    : Assumptions({example ? std::optional(count(*example)) : std::nullopt, example}, {}) {}

Assumptions::Assumptions(KnownSymbols known, std::vector<Guard> guards)
    : known_(std::move(known)), guards_(std::move(guards)), entered_(innermost, this) {}

bool Assumptions::is_active() { return innermost != nullptr; }

Assumptions& Assumptions::current() {
  if (innermost == nullptr) throw NeedsExample();
  return *innermost;
}

bool Assumptions::decide(const Guard& likely) {
  const bool holds = known_.holds(likely).value_or(true);
  const Guard guard = holds ? likely : negated(likely);
  if (contains(guards_, guard)) return holds;
  guards_.push_back(guard);
  if (depends_on_data(guard.value)) late_decisions_.push_back(guard);
  return holds;
}

int64_t Assumptions::specialize(const Expr& value) {
  if (const std::optional<int64_t> number = known_.evaluate(value)) {
    decide({value - *number, Guard::Relation::Zero});
    return *number;
  }
  if (depends_on_data(value)) {
    // No size is this large, so a model's call stops where it has measured the value.
    decide({value - (int64_t{1} << 62), Guard::Relation::Zero});
    throw ArgumentError("a size that depends on data has no value while it is traced");
  }
  if (!known_.is_sole) throw NeedsExample();
  fail<UnsupportedError>("{} decides the form of the program, so an export needs its size", value);
}

Expr Assumptions::new_late_symbol(const std::string& origin) {
  if (!known_.early) throw NeedsExample();
  const int number = count(late_origins_);
  known_.add_late_symbol(late_origins_.emplace_back(origin, symbols_by_origin_[origin]++));
  return Expr::symbol(*known_.early + number, "count" + std::to_string(number));
}

void Assumptions::discard_late_symbols(int first) {
  for (auto& [origin, number] :
       std::span(late_origins_).subspan(first - known_.early.value_or(0))) {
    if (std::exchange(number, -1) >= 0) --symbols_by_origin_[origin];
  }
}

bool Assumptions::depends_on_data(const Expr& value) const {
  return known_.early && symbols_needed(value) > *known_.early;
}

bool Assumptions::has_guessed_about_data() const {
  return std::ranges::any_of(late_decisions_, [&](const Guard& x) { return !known_.holds(x); });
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
  return known_.early ? *known_.early + count(late_origins_) : 0;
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
