#pragma once

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

namespace plait {

template <class Range>
int count(const Range& items) {
  return static_cast<int>(items.size());
}

template <class Range, class Item>
bool contains(const Range& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

/// Applies `function` to each item, in order.
template <class Range, class Transform>
auto map_each(const Range& items, const Transform& function) {
  std::vector<std::decay_t<decltype(function(*items.begin()))>> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(function(item));
  return results;
}

template <class Item>
std::vector<Item> joined(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Copies the items at positions `begin` up to `end`.
template <class Item>
std::vector<Item> part(const std::vector<Item>& items, int begin, int end) {
  return {items.begin() + begin, items.begin() + end};
}

/// Copies the items from position `begin` on.
template <class Item>
std::vector<Item> part(const std::vector<Item>& items, int begin) {
  return part(items, begin, count(items));
}

/// Copies the items at these positions.
template <class Item>
std::vector<Item> pick(const std::vector<Item>& items, const std::vector<int>& positions) {
  return map_each(positions, [&](int position) -> Item { return items[position]; });
}

/// Lists the integers from `begin` up to `end`.
inline std::vector<int> sequence(int begin, int end) {
  std::vector<int> numbers(std::max(end - begin, 0));
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

/// Combines lambdas into one visitor for std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Gives a variable another value until the end of a scope.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& place, T value) : place_(place), saved_(std::exchange(place, std::move(value))) {}
  ~ScopedValue() { place_ = std::move(saved_); }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& place_;
  T saved_;
};

}  // namespace plait
