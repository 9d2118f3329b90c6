#pragma once

#include <optional>
#include <vector>

#include "base/expr.h"

// The source files of the integer algebra share these helpers.

namespace plait {

int64_t checked_add(int64_t left, int64_t right);
int64_t checked_multiply(int64_t left, int64_t right);
int64_t floor_quotient(int64_t dividend, int64_t divisor);

/// The terms with the constant among them, unless it is 0.
std::vector<Term> all_terms(const Expr& value);
Term multiply(const Term& left, const Term& right);
std::vector<Term> multiply(const Term& left, const Expr& right);
std::optional<Term> divide_exactly(const Term& dividend, const Term& divisor);
/// Removes `wanted` from `terms` if each of them is there.
bool remove_terms(std::vector<Term>& terms, const std::vector<Term>& wanted);
/// Gives nothing unless the terms of `value` are just those of a multiple of `divisor`.
std::optional<Expr> exact_quotient(const Expr& value, const Expr& divisor);
/// The indices that are factors of the terms, each once.
std::vector<Expr> plain_indices(const Expr& value);

Interval bounds_of(const Atom& atom);
Interval bounds_of(std::span<const Term> terms, int64_t offset);

/// Undoes one split of a number into quotient and remainder, if `terms` hold one.
std::optional<Expr> rejoin_division(const std::vector<Term>& terms);

}  // namespace plait
