#include <algorithm>
#include <set>

#include "base/containers.h"
#include "base/terms.h"
#include "base/text.h"
#include "plait/error.h"

// Walks over an expression: substitution, evaluation and printing.

namespace plait {
namespace {

using Replacement = std::function<std::optional<Expr>(const Atom&)>;

Expr substitute_atom(const AtomPointer& atom, const Replacement& replacement) {
  if (atom->is_variable()) {
    const std::optional<Expr> replaced = replacement(*atom);
    return replaced ? *replaced : Expr::sum_of({{1, {atom}}});
  }
  const Expr left = substitute(atom->left, replacement);
  const Expr right = substitute(atom->right, replacement);
  if (atom->kind == Atom::Kind::FloorDivide) return floor_divide(left, right);
  if (atom->kind == Atom::Kind::Modulo) return modulo(left, right);
  return atom->kind == Atom::Kind::Minimum ? minimum(left, right) : maximum(left, right);
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> symbols,
                      std::span<const int64_t> indices) {
  if (atom.kind == Atom::Kind::Symbol) {
    if (atom.id < count(symbols)) return symbols[atom.id];
    fail<ArgumentError>("the size {} is used outside the trace that it belongs to", atom.name);
  }
  if (atom.kind == Atom::Kind::Index) return indices[atom.id];
  const int64_t left = evaluate(atom.left, symbols, indices);
  const int64_t right = evaluate(atom.right, symbols, indices);
  if (atom.kind == Atom::Kind::FloorDivide) return floor_quotient(left, right);
  if (atom.kind == Atom::Kind::Modulo) {
    return right <= 0 ? 0 : left % right + (left % right < 0 ? right : 0);
  }
  return atom.kind == Atom::Kind::Minimum ? std::min(left, right) : std::max(left, right);
}

std::string operand_text(const Expr& value) {
  return value.constant() || value.atom() != nullptr ? to_string(value) : text("({})", value);
}

std::string atom_text(const AtomPointer& atom) {
  switch (atom->kind) {
    case Atom::Kind::Symbol: return atom->name;
    case Atom::Kind::Index: return text("#{}", atom->id);
    case Atom::Kind::FloorDivide:
      return text("({} / {})", operand_text(atom->left), operand_text(atom->right));
    case Atom::Kind::Modulo:
      return text("({} % {})", operand_text(atom->left), operand_text(atom->right));
    case Atom::Kind::Minimum: return text("min({}, {})", atom->left, atom->right);
    case Atom::Kind::Maximum: return text("max({}, {})", atom->left, atom->right);
  }
  return {};
}

}  // namespace

Expr substitute(const Expr& value, const Replacement& replacement) {
  if (value.constant()) return value;
  if (value.atom() != nullptr) return substitute_atom(value.terms()[0].factors[0], replacement);
  std::vector<Term> terms{{value.offset(), {}}};
  for (const Term& term : value.terms()) {
    Expr product = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      product = product * substitute_atom(atom, replacement);
    }
    terms = joined(std::move(terms), all_terms(product));
  }
  return Expr::sum_of(std::move(terms));
}

Expr substitute_indices(const Expr& value, std::span<const Expr> indices) {
  if (!value.has_indices()) return value;
  return substitute(value, [&](const Atom& variable) {
    return variable.kind == Atom::Kind::Index ? std::optional(indices[variable.id]) : std::nullopt;
  });
}

void for_each_variable(const Expr& value, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : value.terms()) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->is_variable()) {
        visit(*atom);
      } else {
        for_each_variable(atom->left, visit);
        for_each_variable(atom->right, visit);
      }
    }
  }
}

bool uses_index(const Expr& value, int id) {
  bool found = false;
  for_each_variable(value, [&](const Atom& variable) {
    found = found || (variable.kind == Atom::Kind::Index && variable.id == id);
  });
  return found;
}

int symbols_needed(const Expr& value) {
  int needed = 0;
  for_each_variable(value, [&](const Atom& variable) {
    if (variable.kind == Atom::Kind::Symbol) needed = std::max(needed, variable.id + 1);
  });
  return needed;
}

std::optional<Expr> stride_of(const Expr& value, int index_id) {
  std::vector<Term> stride;
  for (Term term : value.terms()) {
    const size_t occurrences = std::erase_if(term.factors, [&](const AtomPointer& atom) {
      return atom->kind == Atom::Kind::Index && atom->id == index_id;
    });
    const bool is_nested = std::ranges::any_of(term.factors, [&](const AtomPointer& atom) {
      return uses_index(atom->left, index_id) || uses_index(atom->right, index_id);
    });
    if (occurrences > 1 || is_nested) return std::nullopt;
    if (occurrences == 1) stride.push_back(std::move(term));
  }
  return Expr::sum_of(std::move(stride));
}

Expr replace_index(const Expr& value, int index_id, const Expr& replacement) {
  return substitute(value, [&](const Atom& atom) {
    const bool is_match = atom.kind == Atom::Kind::Index && atom.id == index_id;
    return is_match ? std::optional(replacement) : std::nullopt;
  });
}

std::vector<int64_t> divisors_of(const Expr& value, int index_id) {
  std::set<int64_t, std::greater<>> found;
  for (const Term& term : value.terms()) {
    for (const AtomPointer& atom : term.factors) {
      const bool divides =
          atom->kind == Atom::Kind::FloorDivide || atom->kind == Atom::Kind::Modulo;
      if (!divides || !uses_index(atom->left, index_id)) continue;
      if (atom->right.constant()) found.insert(atom->right.offset());
      for (const int64_t inner : divisors_of(atom->left, index_id)) found.insert(inner);
    }
  }
  return {found.begin(), found.end()};
}

int64_t evaluate(const Expr& value, std::span<const int64_t> symbols,
                 std::span<const int64_t> indices) {
  int64_t total = value.offset();
  for (const Term& term : value.terms()) {
    int64_t product = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      product = checked_multiply(product, evaluate_atom(*atom, symbols, indices));
    }
    total = checked_add(total, product);
  }
  return total;
}

std::string to_string(const Expr& value) {
  if (value.constant()) return std::to_string(value.offset());
  if (value.atom() != nullptr) return atom_text(value.terms()[0].factors[0]);
  std::string written;
  for (const Term& term : all_terms(value)) {
    const bool is_negative = term.coefficient < 0;
    if (!written.empty()) written += is_negative ? " - " : " + ";
    if (written.empty() && is_negative) written += "-";
    std::vector<std::string> factors = map_each(term.factors, atom_text);
    const std::string magnitude = std::to_string(term.coefficient).substr(is_negative ? 1 : 0);
    if (factors.empty() || magnitude != "1") factors.insert(factors.begin(), magnitude);
    written += join(factors, "*");
  }
  return written;
}

}  // namespace plait
