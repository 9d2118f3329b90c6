#include <algorithm>

#include "base/terms.h"

// This file finds the range of an expression, both as numbers and in terms of its symbols.

namespace plait {
namespace {

constexpr int64_t minus_infinity = Interval().low;
constexpr int64_t plus_infinity = Interval().high;

/// How many times one proof may open a minimum, a maximum or a division. Each can double its work.
constexpr int proof_depth = 3;

bool is_infinite(int64_t value) { return value == minus_infinity || value == plus_infinity; }

int64_t add_or(int64_t left, int64_t right, int64_t unbounded) {
  int64_t sum = 0;
  if (is_infinite(left) || is_infinite(right) || __builtin_add_overflow(left, right, &sum)) {
    return unbounded;
  }
  return sum;
}

int64_t saturating_multiply(int64_t left, int64_t right) {
  if (left == 0 || right == 0) return 0;
  int64_t product = 0;
  if (is_infinite(left) || is_infinite(right) || __builtin_mul_overflow(left, right, &product)) {
    return (left < 0) == (right < 0) ? plus_infinity : minus_infinity;
  }
  return product;
}

Interval multiply_intervals(Interval left, Interval right) {
  const auto [low, high] = std::minmax(
      {saturating_multiply(left.low, right.low), saturating_multiply(left.low, right.high),
       saturating_multiply(left.high, right.low), saturating_multiply(left.high, right.high)});
  return {low, high};
}

Interval divide_intervals(Interval dividend, Interval divisor) {
  const auto divide = [&](int64_t value, bool by_largest) {
    if (is_infinite(value)) return value;
    return floor_quotient(value, by_largest ? divisor.high : divisor.low);
  };
  return {divide(dividend.low, dividend.low >= 0), divide(dividend.high, dividend.high < 0)};
}

Interval below(const Expr& limit) {
  const int64_t high = limit.bounds().high;
  return {0, high == plus_infinity ? high : std::max<int64_t>(high, 1) - 1};
}

std::optional<Expr> bound_of_atom(const AtomPointer& atom, bool upper) {
  if (atom->kind == Atom::Kind::Index) return upper ? atom->left - 1 : 0;
  if (!atom->left.has_indices() && !atom->right.has_indices()) return Expr::sum_of({{1, {atom}}});
  if (atom->right.has_indices()) return std::nullopt;
  if (atom->kind == Atom::Kind::Modulo) return upper ? atom->right - 1 : 0;
  const std::optional<Expr> left = index_free_bound(atom->left, upper);
  if (!left) return std::nullopt;
  if (atom->kind == Atom::Kind::FloorDivide) return floor_divide(*left, atom->right);
  return atom->kind == Atom::Kind::Minimum ? minimum(*left, atom->right)
                                           : maximum(*left, atom->right);
}

/// A size such as (n - 1) / 2 + 1 has a term that may be negative. But as the extent of an index it
/// is positive wherever that index exists, and so is a stride that is a product of such extents.
std::optional<Expr> bound_by_strides(const Expr& value, bool upper) {
  const std::vector<Expr> indices = plain_indices(value);
  Expr total = value;
  for (const Expr& index : indices) {
    const std::optional<Expr> stride = stride_of(value, index.atom()->id);
    if (!stride || stride->has_indices()) return std::nullopt;
    Expr rest = *stride;
    for (const Expr& other : indices) {
      const Expr& extent = other.atom()->left;
      if (!extent.constant()) rest = exact_quotient(rest, extent).value_or(rest);
    }
    if (rest.bounds().low < 0 && rest.bounds().high > 0) return std::nullopt;
    const Expr end = upper == (rest.bounds().low >= 0) ? index.atom()->left - 1 : 0;
    total = total + *stride * (end - index);
  }
  return total.has_indices() ? std::nullopt : std::optional(total);
}

bool prove_nonnegative(const Expr& value, int depth);

/// Tries to prove rest + coefficient * atom >= 0 from what the atom's operation guarantees.
bool prove_by_opening(const Expr& rest, int64_t coefficient, const Atom& atom, int depth) {
  const auto holds_with = [&](const Expr& bound) {
    return prove_nonnegative(rest + bound * coefficient, depth - 1);
  };
  if (atom.kind == Atom::Kind::FloorDivide) {
    return coefficient < 0 && atom.left.bounds().low >= 0 && holds_with(atom.left);
  }
  if (atom.kind == Atom::Kind::Modulo) return false;
  const bool either_suffices = (atom.kind == Atom::Kind::Minimum) == (coefficient < 0);
  return either_suffices ? holds_with(atom.left) || holds_with(atom.right)
                         : holds_with(atom.left) && holds_with(atom.right);
}

bool prove_nonnegative(const Expr& value, int depth) {
  if (value.bounds().low >= 0) return true;
  if (value.bounds().high < 0) return false;
  if (value.has_indices()) {
    const std::optional<Expr> lowest = index_free_bound(value, false);
    return lowest && prove_nonnegative(*lowest, depth);
  }
  if (depth == 0) return false;
  for (const Term& term : value.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() == 1 && !atom.is_variable()) {
      return prove_by_opening(value - Expr::sum_of({term}), term.coefficient, atom, depth);
    }
  }
  return false;
}

bool is_at_most(const Expr& left, const Expr& right) {
  if (left.bounds().high <= right.bounds().low) return true;
  return right.bounds().high > left.bounds().low && is_nonnegative(right - left);
}

/// Orders the operands of a minimum or maximum, with any indices on the left.
Expr commutative(Atom::Kind kind, const Expr& left, const Expr& right) {
  const bool keep = left.has_indices() != right.has_indices() ? left.has_indices() : left < right;
  return Expr::of({.kind = kind, .left = keep ? left : right, .right = keep ? right : left});
}

}  // namespace

Interval bounds_of(const Atom& atom) {
  const Interval left = atom.left.bounds();
  const Interval right = atom.right.bounds();
  switch (atom.kind) {
    case Atom::Kind::Symbol: return {0, plus_infinity};
    case Atom::Kind::Index: return below(atom.left);
    case Atom::Kind::FloorDivide: return divide_intervals(left, right);
    case Atom::Kind::Modulo: return below(atom.right);
    case Atom::Kind::Minimum:
      return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case Atom::Kind::Maximum:
      return {std::max(left.low, right.low), std::max(left.high, right.high)};
  }
  return {};
}

Interval bounds_of(std::span<const Term> terms, int64_t offset) {
  Interval total{offset, offset};
  for (const Term& term : terms) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomPointer& atom : term.factors) {
      product = multiply_intervals(product, bounds_of(*atom));
    }
    total = {add_or(total.low, product.low, minus_infinity),
             add_or(total.high, product.high, plus_infinity)};
  }
  return total;
}

/// The bound is found by moving each index to the proper end of its range.
std::optional<Expr> index_free_bound(const Expr& value, bool upper) {
  if (!value.has_indices()) return value;
  Expr total = value.offset();
  for (const Term& term : value.terms()) {
    Expr product = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      const bool is_product = term.factors.size() > 1;
      if (is_product && bounds_of(*atom).low < 0) return bound_by_strides(value, upper);
      const bool wants_upper = upper == (term.coefficient > 0);
      const std::optional<Expr> bound = bound_of_atom(atom, wants_upper);
      if (!bound || (is_product && !wants_upper && bound->bounds().low < 0)) return std::nullopt;
      product = product * *bound;
    }
    total = total + product;
  }
  return total;
}

bool is_nonnegative(const Expr& value) { return prove_nonnegative(value, proof_depth); }

Expr minimum(const Expr& left, const Expr& right) {
  if (is_at_most(left, right)) return left;
  if (is_at_most(right, left)) return right;
  return commutative(Atom::Kind::Minimum, left, right);
}

Expr maximum(const Expr& left, const Expr& right) {
  if (is_at_most(left, right)) return right;
  if (is_at_most(right, left)) return left;
  return commutative(Atom::Kind::Maximum, left, right);
}

}  // namespace plait
