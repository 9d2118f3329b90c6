#include <numeric>

#include "base/containers.h"
#include "base/terms.h"

// The rules for floor division and modulo. These rules exist to cancel chains of reshapes: whatever
// splits an index and joins it again should give the index back.

namespace plait {
namespace {

/// A value written as divisor * quotient + rest.
struct Split {
  Expr quotient;
  Expr rest;
};

Split split_multiples(const Expr& value, const Expr& divisor) {
  std::vector<Term> rest = all_terms(value);
  std::vector<Term> quotient;
  const Term leading = all_terms(divisor).front();
  for (const Term& term : all_terms(value)) {
    const std::optional<Term> multiple = divide_exactly(term, leading);
    if (multiple && remove_terms(rest, multiply(*multiple, divisor))) quotient.push_back(*multiple);
  }
  Split split{Expr::sum_of(std::move(quotient)), Expr::sum_of(std::move(rest))};
  if (divisor.constant() && split.rest.offset() > 0) {
    const int64_t whole = split.rest.offset() / divisor.offset();
    return {split.quotient + whole, split.rest - whole * divisor.offset()};
  }
  return split;
}

bool is_below(const Expr& value, const Expr& limit) {
  return is_nonnegative(value) && is_nonnegative(limit - 1 - value);
}

Expr common_factor(const Term& left, const Term& right) {
  Term factor{std::gcd(right.coefficient, left.coefficient % right.coefficient), {}};
  for (const AtomPointer& atom : right.factors) {
    const Term larger = multiply(factor, Term{1, {atom}});
    if (bounds_of(*atom).low >= 0 && divide_exactly(left, larger)) factor = larger;
  }
  return Expr::sum_of({factor});
}

/// A value written as base * high + low with 0 <= low < base, for a divisor of base * radix.
struct Digits {
  Expr base;
  Expr radix;
  Expr high;
  Expr low;
};

std::optional<Digits> digits_in_base(const Expr& value, const Expr& divisor, const Expr& base) {
  const std::optional<Expr> radix = base == 1 ? std::nullopt : exact_quotient(divisor, base);
  if (!radix) return std::nullopt;
  const auto [high, low] = split_multiples(value, base);
  return low == 0 || is_below(low, base) ? std::optional(Digits{base, *radix, high, low})
                                         : std::nullopt;
}

std::optional<Digits> split_digits(const Expr& value, const Expr& divisor) {
  const std::vector<Term> divisor_terms = all_terms(divisor);
  if (divisor_terms.size() > 1) {
    // The divisor is positive, and so is a base of which it is a positive multiple.
    for (const Expr& index : plain_indices(value)) {
      const Expr base = stride_of(value, index.atom()->id).value_or(0);
      if (base.constant() || base.has_indices()) continue;
      auto digits = digits_in_base(value, divisor, base);
      if (digits && digits->radix.bounds().low > 0) return digits;
    }
  }
  if (divisor_terms.size() != 1 || divisor_terms.front().coefficient <= 0) return std::nullopt;
  for (const Term& term : value.terms()) {
    if (auto digits = digits_in_base(value, divisor, common_factor(term, divisor_terms.front())))
      return digits;
  }
  return std::nullopt;
}

const Atom* as_atom(const Expr& value, Atom::Kind kind) {
  const Atom* atom = value.atom();
  return atom != nullptr && atom->kind == kind ? atom : nullptr;
}

/// Divides a value that holds no multiple of the divisor.
Expr divide_rest(const Expr& rest, const Expr& divisor) {
  if (rest == 0 || is_below(rest, divisor)) return 0;
  if (rest == -1) return -1;
  if (const auto digits = split_digits(rest, divisor)) {
    return floor_divide(digits->high, digits->radix);
  }
  if (const Atom* inner = as_atom(rest, Atom::Kind::FloorDivide)) {
    return floor_divide(inner->left, inner->right * divisor);
  }
  if (const Atom* inner = as_atom(rest, Atom::Kind::Modulo)) {
    if (const auto radix = exact_quotient(inner->right, divisor)) {
      return modulo(floor_divide(inner->left, divisor), *radix);
    }
  }
  return Expr::of({.kind = Atom::Kind::FloorDivide, .left = rest, .right = divisor});
}

/// Replaces one c * (x % m) by c * x, which is the same modulo a divisor of c * m.
std::optional<Expr> drop_inner_modulo(const Expr& value, const Expr& divisor) {
  for (const Term& term : value.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() == 1 && atom.kind == Atom::Kind::Modulo &&
        exact_quotient(atom.right * term.coefficient, divisor)) {
      return value - Expr::sum_of({term}) + atom.left * term.coefficient;
    }
  }
  return std::nullopt;
}

/// Given the term scale * (x % d), looks among the others for the rest of x.
std::optional<Expr> rejoin_remainder(std::vector<Term> others, const Term& scale,
                                     const Atom& remainder) {
  const auto remove_scaled = [&](const Expr& high) {
    return remove_terms(others, multiply(scale, high * remainder.right));
  };
  const auto finish = [&](const Expr& whole) {
    return Expr::sum_of(joined(std::move(others), multiply(scale, whole)));
  };
  // x / d * d + x % d = x
  if (remove_scaled(remainder.quotient)) return finish(remainder.left);
  // (x / d) % k * d + x % d = x % (d * k)
  for (const Term& term : std::vector(others)) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind == Atom::Kind::Modulo && atom->left == remainder.quotient &&
          remove_scaled(Expr::sum_of({{1, {atom}}}))) {
        return finish(modulo(remainder.left, remainder.right * atom->right));
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Expr> exact_quotient(const Expr& value, const Expr& divisor) {
  const Split split = split_multiples(value, divisor);
  return split.rest == 0 ? std::optional(split.quotient) : std::nullopt;
}

std::vector<Expr> plain_indices(const Expr& value) {
  std::vector<Expr> indices;
  for (const Term& term : value.terms()) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind != Atom::Kind::Index) continue;
      const Expr index = Expr::sum_of({{1, {atom}}});
      if (!contains(indices, index)) indices.push_back(index);
    }
  }
  return indices;
}

int64_t floor_quotient(int64_t dividend, int64_t divisor) {
  if (divisor <= 0) return dividend;
  return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

std::optional<Expr> rejoin_division(const std::vector<Term>& terms) {
  if (terms.size() < 2) return std::nullopt;
  for (int position = 0; position < count(terms); ++position) {
    for (int factor = 0; factor < count(terms[position].factors); ++factor) {
      const Atom& atom = *terms[position].factors[factor];
      if (atom.kind != Atom::Kind::Modulo) continue;
      Term scale = terms[position];
      scale.factors.erase(scale.factors.begin() + factor);
      std::vector<Term> others = terms;
      others.erase(others.begin() + position);
      if (auto whole = rejoin_remainder(std::move(others), scale, atom)) return whole;
    }
  }
  return std::nullopt;
}

Expr floor_divide(const Expr& dividend, const Expr& divisor) {
  if (divisor.bounds().high <= 1) return dividend;
  if (dividend.constant() && divisor.constant()) {
    return floor_quotient(dividend.offset(), divisor.offset());
  }
  const auto [quotient, rest] = split_multiples(dividend, divisor);
  return quotient + divide_rest(rest, divisor);
}

Expr ceil_divide(const Expr& dividend, const Expr& divisor) {
  return floor_divide(dividend + divisor - 1, divisor);
}

Expr modulo(const Expr& dividend, const Expr& divisor) {
  if (divisor.bounds().high <= 1) return 0;
  const Expr rest = split_multiples(dividend, divisor).rest;
  const Expr quotient = floor_divide(rest, divisor);
  if (quotient.constant()) return rest - quotient * divisor;
  if (const auto digits = split_digits(rest, divisor)) {
    return digits->base * modulo(digits->high, digits->radix) + digits->low;
  }
  if (const auto simpler = drop_inner_modulo(rest, divisor)) return modulo(*simpler, divisor);
  return Expr::of(
      {.kind = Atom::Kind::Modulo, .left = rest, .right = divisor, .quotient = quotient});
}

}  // namespace plait
