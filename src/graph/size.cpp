#include "plait/size.h"

#include "base/text.h"
#include "graph/assumptions.h"

namespace plait {
namespace {

/// A guard is tested before a call, when a size that depends on data is not known yet.
Expr known_before_call(const Expr& value) {
  if (depends_on_data(value)) {
    throw ArgumentError("a size that depends on data cannot be compared while it is traced");
  }
  return value;
}

}  // namespace

Size::Size(const Expr& formula)
    : number_(formula.offset()),
      formula_(formula.constant() ? nullptr : std::make_shared<const Expr>(formula)) {}

Expr Size::formula() const { return formula_ ? *formula_ : Expr(number_); }

int64_t Size::value() const { return specialize(formula()); }

Size Size::combine(char operation, const Size& other) const {
  if (operation == '+') return formula() + other.formula();
  if (operation == '-') return formula() - other.formula();
  if (operation == '*') return formula() * other.formula();
  const Expr sign = assume_at_least(other.formula(), 1) ? 1 : -1;
  if (sign == -1 && other == 0) fail<ArgumentError>("the size {} is divided by zero", *this);
  if (operation == '/') return floor_divide(sign * formula(), sign * other.formula());
  return sign * modulo(sign * formula(), sign * other.formula());
}

bool Size::equals(const Size& other) const {
  return assume_equal(known_before_call(formula() - other.formula()), 0);
}

bool Size::is_at_least(const Size& other) const {
  const Expr difference = formula() - other.formula();
  return is_nonnegative(difference) || assume_at_least(known_before_call(difference), 0);
}

std::string to_string(const Size& size) { return to_string(size.formula()); }

}  // namespace plait
