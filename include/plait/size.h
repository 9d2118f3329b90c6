#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/error.h"

// NOLINTBEGIN(google-explicit-constructor): these types stand in for plain numbers and lists.

namespace plait {

class Expr;

/// The size of an axis: a number, or inside `jit` a formula over the sizes that change from call to
/// call. Arithmetic keeps the formula. A comparison or `value()` ties the compiled program to its
/// answer, and a call that would answer otherwise compiles again.
class PLAIT_API Size {
 public:
  Size(std::integral auto value) : number_(static_cast<int64_t>(value)) {}
  Size(const Expr& formula);

  bool is_symbolic() const { return formula_ != nullptr; }
  int64_t value() const;
  Expr formula() const;

  friend Size operator+(const Size& left, const Size& right) { return left.combine('+', right); }
  friend Size operator-(const Size& left, const Size& right) { return left.combine('-', right); }
  friend Size operator*(const Size& left, const Size& right) { return left.combine('*', right); }
  /// These two round down, as Python's do.
  friend Size operator/(const Size& left, const Size& right) { return left.combine('/', right); }
  friend Size operator%(const Size& left, const Size& right) { return left.combine('%', right); }
  friend Size operator-(const Size& size) { return size * -1; }

  friend bool operator==(const Size& left, const Size& right) { return left.equals(right); }
  friend bool operator<=(const Size& left, const Size& right) { return right.is_at_least(left); }
  friend bool operator>=(const Size& left, const Size& right) { return left.is_at_least(right); }
  friend bool operator<(const Size& left, const Size& right) { return !(left >= right); }
  friend bool operator>(const Size& left, const Size& right) { return !(left <= right); }

 private:
  Size combine(char operation, const Size& other) const;
  bool equals(const Size& other) const;
  bool is_at_least(const Size& other) const;

  int64_t number_ = 0;
  std::shared_ptr<const Expr> formula_;
};

PLAIT_API std::string to_string(const Size& size);

/// A shape, or any other list with a size for each axis.
class SizeList : public std::vector<Size> {
 public:
  SizeList() = default;
  SizeList(std::initializer_list<Size> sizes) : vector(sizes) {}
  template <std::convertible_to<Size> T>
  SizeList(const std::vector<T>& sizes) : vector(sizes.begin(), sizes.end()) {}
};

/// One axis, several, or by default all of them. A negative axis counts from the end.
class Axes {
 public:
  Axes() = default;
  Axes(std::integral auto axis) : listed_(std::vector{static_cast<int64_t>(axis)}) {}
  Axes(std::initializer_list<int64_t> axes) : listed_(axes) {}
  Axes(std::vector<int64_t> axes) : listed_(std::move(axes)) {}

  /// Nothing stands for all axes.
  const std::optional<std::vector<int64_t>>& listed() const { return listed_; }

 private:
  std::optional<std::vector<int64_t>> listed_;
};

}  // namespace plait

// NOLINTEND(google-explicit-constructor)
