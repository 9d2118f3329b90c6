#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// The integer algebra behind shapes, indices, buffer sizes and guards.

namespace plait {

/// A closed range. The ends of int64 stand for infinity.
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();
};

struct Atom;
using AtomPointer = std::shared_ptr<const Atom>;

/// A coefficient times a product of atoms, which are in structural order.
struct Term {
  int64_t coefficient = 0;
  std::vector<AtomPointer> factors;
};

/// An immutable sum of terms in a normal form, so that equal structure means equal value.
/// Arithmetic that leaves int64 throws ArgumentError.
class Expr {
 public:
  Expr(int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor)

  /// A size that is bound at run time to entry `id` of a list. It is printed as `name`, which no
  /// other symbol of the list may have.
  static Expr symbol(int id, std::string name);
  /// A variable that ranges over [0, extent). It is the constant 0 when the extent is 1.
  static Expr index(int id, const Expr& extent);
  /// Sorts and merges `terms`. A term without factors is a constant.
  static Expr sum_of(std::vector<Term> terms);
  static Expr of(Atom atom);

  std::optional<int64_t> constant() const;
  /// The constant term.
  int64_t offset() const { return offset_; }
  /// The terms other than the constant one.
  std::span<const Term> terms() const;
  /// The atom that the expression consists of, or null if it is anything more.
  const Atom* atom() const;
  Interval bounds() const;
  bool has_indices() const;
  /// The number of atoms when written out, for callers that must limit growth.
  int64_t complexity() const;

  friend std::strong_ordering operator<=>(const Expr& left, const Expr& right);
  friend bool operator==(const Expr& left, const Expr& right) { return std::is_eq(left <=> right); }

 private:
  struct Sum;

  int64_t offset_;
  std::shared_ptr<const Sum> sum_;
};

/// A factor of a product: a variable, or an operation that does not distribute.
struct Atom {
  enum class Kind : uint8_t { Symbol, Index, FloorDivide, Modulo, Minimum, Maximum };

  bool is_variable() const { return kind == Kind::Symbol || kind == Kind::Index; }

  Kind kind = Kind::Symbol;
  int id = 0;
  std::string name = {};
  /// The operands. An index keeps its extent in `left`.
  Expr left = 0;
  Expr right = 0;
  /// A modulo keeps left / right here, the partner with which it adds up to `left` again.
  Expr quotient = 0;
};

std::strong_ordering compare(const AtomPointer& left, const AtomPointer& right);

Expr operator+(const Expr& left, const Expr& right);
Expr operator-(const Expr& left, const Expr& right);
Expr operator-(const Expr& value);
Expr operator*(const Expr& left, const Expr& right);

/// Divisors are sizes, and the algebra takes them to be positive. A divisor that turns out to be 0
/// belongs to an empty tensor, and evaluates as 1.
Expr floor_divide(const Expr& dividend, const Expr& divisor);
Expr ceil_divide(const Expr& dividend, const Expr& divisor);
Expr modulo(const Expr& dividend, const Expr& divisor);
Expr minimum(const Expr& left, const Expr& right);
Expr maximum(const Expr& left, const Expr& right);

/// Tries to prove that `value` >= 0 for all values of its variables. False means "not proved".
bool is_nonnegative(const Expr& value);

/// Replaces each variable for which `replacement` has a value, and simplifies again.
Expr substitute(const Expr& value,
                const std::function<std::optional<Expr>(const Atom&)>& replacement);
/// Replaces index number n by `indices[n]`.
Expr substitute_indices(const Expr& value, std::span<const Expr> indices);

/// Calls `visit` for each occurrence of a variable. The extents of indices are not searched.
void for_each_variable(const Expr& value, const std::function<void(const Atom&)>& visit);
bool uses_index(const Expr& value, int id);

/// Gives one more than the highest id of a symbol in `value`.
int symbols_needed(const Expr& value);

/// The highest or lowest value over the ranges of the indices, in terms of symbols alone.
std::optional<Expr> index_free_bound(const Expr& value, bool upper);

/// Finds the `c` for which `value` is c * index + (something without that index), if there is one.
std::optional<Expr> stride_of(const Expr& value, int index_id);

/// Replaces index number `index_id`.
Expr replace_index(const Expr& value, int index_id, const Expr& replacement);

/// The numbers that `value` divides something with that index by, largest first.
std::vector<int64_t> divisors_of(const Expr& value, int index_id);

int64_t evaluate(const Expr& value, std::span<const int64_t> symbols,
                 std::span<const int64_t> indices = {});

std::string to_string(const Expr& value);

}  // namespace plait
