#include "base/expr.h"

#include <algorithm>

#include "base/containers.h"
#include "base/terms.h"
#include "base/text.h"
#include "plait/error.h"

// This file keeps expressions in their normal form: sums of products, in a fixed order.

namespace plait {

struct Expr::Sum {
  std::vector<Term> terms;
  Interval bounds;
  int64_t complexity = 0;
  bool has_indices = false;
};

namespace {

std::strong_ordering compare_factors(const Term& left, const Term& right) {
  return std::lexicographical_compare_three_way(left.factors.begin(), left.factors.end(),
                                                right.factors.begin(), right.factors.end(),
                                                compare);
}

std::strong_ordering compare_terms(const Term& left, const Term& right) {
  const std::strong_ordering order = compare_factors(left, right);
  return std::is_eq(order) ? left.coefficient <=> right.coefficient : order;
}

bool atom_before(const AtomPointer& left, const AtomPointer& right) {
  return std::is_lt(compare(left, right));
}

std::vector<Term> merge_like_terms(std::vector<Term> terms) {
  std::sort(terms.begin(), terms.end(), [](const Term& left, const Term& right) {
    return std::is_lt(compare_factors(left, right));
  });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && std::is_eq(compare_factors(merged.back(), term))) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  return merged;
}

}  // namespace

int64_t checked_add(int64_t left, int64_t right) {
  int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) {
    fail<ArgumentError>("a size overflows 64 bits: {} + {}", left, right);
  }
  return sum;
}

int64_t checked_multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    fail<ArgumentError>("a size overflows 64 bits: {} * {}", left, right);
  }
  return product;
}

std::vector<Term> all_terms(const Expr& value) {
  std::vector<Term> terms(value.terms().begin(), value.terms().end());
  if (value.offset() != 0) terms.push_back({value.offset(), {}});
  return terms;
}

Term multiply(const Term& left, const Term& right) {
  Term product{checked_multiply(left.coefficient, right.coefficient), {}};
  std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(), right.factors.end(),
             std::back_inserter(product.factors), atom_before);
  return product;
}

std::vector<Term> multiply(const Term& left, const Expr& right) {
  return map_each(all_terms(right), [&](const Term& term) { return multiply(left, term); });
}

std::optional<Term> divide_exactly(const Term& dividend, const Term& divisor) {
  const auto& [coefficient, factors] = dividend;
  if (divisor.coefficient <= 0 || coefficient % divisor.coefficient != 0) return std::nullopt;
  Term quotient{coefficient / divisor.coefficient, {}};
  std::set_difference(factors.begin(), factors.end(), divisor.factors.begin(),
                      divisor.factors.end(), std::back_inserter(quotient.factors), atom_before);
  if (quotient.factors.size() + divisor.factors.size() != factors.size()) return std::nullopt;
  return quotient;
}

bool remove_terms(std::vector<Term>& terms, const std::vector<Term>& wanted) {
  const auto is_wanted = [&](const Term& term) {
    return std::ranges::any_of(
        wanted, [&](const Term& other) { return std::is_eq(compare_terms(term, other)); });
  };
  if (std::ranges::count_if(terms, is_wanted) != count(wanted)) return false;
  std::erase_if(terms, is_wanted);
  return true;
}

Expr Expr::symbol(int id, std::string name) {
  return of({.kind = Atom::Kind::Symbol, .id = id, .name = std::move(name)});
}

Expr Expr::index(int id, const Expr& extent) {
  if (extent == 1) return 0;
  return of({.kind = Atom::Kind::Index, .id = id, .left = extent});
}

Expr Expr::of(Atom atom) { return sum_of({{1, {std::make_shared<const Atom>(std::move(atom))}}}); }

Expr Expr::sum_of(std::vector<Term> terms) {
  terms = merge_like_terms(std::move(terms));
  if (std::optional<Expr> rejoined = rejoin_division(terms)) return *rejoined;
  Expr result;
  if (!terms.empty() && terms.front().factors.empty()) {
    result.offset_ = terms.front().coefficient;
    terms.erase(terms.begin());
  }
  if (terms.empty()) return result;
  auto sum = std::make_shared<Sum>();
  for (const Term& term : terms) {
    for (const AtomPointer& atom : term.factors) {
      sum->complexity += 1 + (atom->is_variable() ? 0 : atom->left.complexity());
      sum->complexity += atom->right.complexity();
      sum->has_indices = sum->has_indices || atom->kind == Atom::Kind::Index ||
                         atom->left.has_indices() || atom->right.has_indices();
    }
  }
  sum->bounds = bounds_of(terms, result.offset_);
  sum->terms = std::move(terms);
  result.sum_ = std::move(sum);
  return result;
}

std::optional<int64_t> Expr::constant() const {
  return sum_ ? std::nullopt : std::optional(offset_);
}

std::span<const Term> Expr::terms() const { return sum_ ? sum_->terms : std::span<const Term>(); }

const Atom* Expr::atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Interval Expr::bounds() const { return sum_ ? sum_->bounds : Interval{offset_, offset_}; }
bool Expr::has_indices() const { return sum_ && sum_->has_indices; }
int64_t Expr::complexity() const { return sum_ ? sum_->complexity : 0; }

std::strong_ordering operator<=>(const Expr& left, const Expr& right) {
  if (left.offset_ != right.offset_ || left.sum_ == right.sum_) {
    return left.offset_ <=> right.offset_;
  }
  return std::lexicographical_compare_three_way(left.terms().begin(), left.terms().end(),
                                                right.terms().begin(), right.terms().end(),
                                                compare_terms);
}

std::strong_ordering compare(const AtomPointer& left, const AtomPointer& right) {
  if (left == right) return std::strong_ordering::equal;
  return std::tie(left->kind, left->id, left->left, left->right) <=>
         std::tie(right->kind, right->id, right->left, right->right);
}

Expr operator+(const Expr& left, const Expr& right) {
  if (left.constant() && right.constant()) return checked_add(left.offset(), right.offset());
  if (left == 0) return right;
  if (right == 0) return left;
  return Expr::sum_of(joined(all_terms(left), all_terms(right)));
}

Expr operator-(const Expr& value) { return value * -1; }
Expr operator-(const Expr& left, const Expr& right) { return left + -right; }

Expr operator*(const Expr& left, const Expr& right) {
  if (left.constant() && right.constant()) return checked_multiply(left.offset(), right.offset());
  if (left == 1) return right;
  if (right == 1) return left;
  std::vector<Term> products;
  for (const Term& term : all_terms(left)) {
    products = joined(std::move(products), multiply(term, right));
  }
  return Expr::sum_of(std::move(products));
}

}  // namespace plait
