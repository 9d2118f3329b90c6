#include "runtime/builtins/strings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <forward_list>
#include <mutex>

#include "base/text.h"
#include "runtime/builtins/externs.h"

namespace plait {
namespace {

thread_local int scope_depth = 0;
thread_local std::forward_list<std::string> kept_strings;

const std::string** elements_of(const Array& array) {
  return reinterpret_cast<const std::string**>(array.data());
}

std::string_view trimmed(std::string_view string) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  const size_t first = string.find_first_not_of(spaces);
  if (first == std::string_view::npos) return {};
  return string.substr(first, string.find_last_not_of(spaces) + 1 - first);
}

/// Takes a number off the front of `rest`, whatever the locale is.
template <class Number>
std::optional<Number> take_number(std::string_view& rest) {
  if (rest.starts_with('+') && !rest.starts_with("+-")) rest.remove_prefix(1);
  Number number{};
  const auto [end, problem] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  if (problem != std::errc()) return std::nullopt;
  rest.remove_prefix(end - rest.data());
  return number;
}

std::optional<Scalar> take_integer(std::string_view& rest, DType dtype) {
  const std::optional<int64_t> bits = is_signed_integer(dtype)
                                          ? take_number<int64_t>(rest)
                                          : std::optional<int64_t>(take_number<uint64_t>(rest));
  if (!bits) return std::nullopt;
  const Scalar value = Scalar::from_integer(*bits, dtype);
  return value.integer() == *bits ? std::optional(value) : std::nullopt;
}

std::optional<Scalar> take_real(std::string_view& rest, DType dtype) {
  // The wider type has the range to tell an overflow from an underflow.
  std::string_view again = rest;
  std::optional<double> value = take_number<double>(rest);
  if (!value) {
    value = take_number<long double>(again);
    rest = again;
  }
  return value ? std::optional(Scalar::from_real(*value, dtype)) : std::nullopt;
}

/// Takes a complex number as Python writes one: "1", "2j" or "(1+2j)".
std::optional<Scalar> take_complex(std::string_view& rest, DType dtype) {
  if (rest.starts_with('(') && rest.ends_with(')')) rest = rest.substr(1, rest.size() - 2);
  const std::optional<Scalar> first = take_real(rest, DType::Float64);
  if (!first) return std::nullopt;
  if (rest.empty()) return first->cast(dtype);
  if (!rest.ends_with('j')) return std::nullopt;
  rest.remove_suffix(1);
  if (rest.empty()) return Scalar::from_parts(0, first->real(), dtype);
  if (rest[0] != '+' && rest[0] != '-') return std::nullopt;
  const std::optional<Scalar> second = take_real(rest, DType::Float64);
  if (!second) return std::nullopt;
  return Scalar::from_parts(first->real(), second->real(), dtype);
}

Scalar parsed(const std::string& string, DType dtype) {
  if (dtype == DType::Bool) return Scalar::from_integer(string.empty() ? 0 : 1, dtype);
  std::string_view rest = trimmed(string);
  const auto take = is_integer(dtype) ? take_integer : is_float(dtype) ? take_real : take_complex;
  const std::optional<Scalar> value = take(rest, dtype);
  if (!value || !rest.empty()) {
    fail<ArgumentError>("astype: {} is not a number of type {}", quote(string), dtype_name(dtype));
  }
  return *value;
}

/// Gives the fewest digits that read back as the same number of the float type `dtype`.
std::string shortest_digits(double value, DType dtype) {
  if (std::isnan(value)) return "nan";
  for (int digits = 1; digits < 10 && dtype != DType::Float64; ++digits) {
    const double rounded = parsed(text("{:.{}g}", value, digits), DType::Float64).real();
    if (Scalar::from_real(rounded, dtype).real() == value) return text("{}", rounded);
  }
  return text("{}", value);
}

std::string written(const Scalar& value) {
  const DType dtype = value.dtype();
  if (dtype == DType::Bool) return value.integer() != 0 ? "True" : "False";
  if (is_integer(dtype)) return to_string(value);
  const std::string real = shortest_digits(value.real(), real_type(dtype));
  if (is_float(dtype)) return real.find_first_of(".en") == std::string::npos ? real + ".0" : real;
  std::string imaginary = shortest_digits(value.imaginary(), real_type(dtype)) + "j";
  if (real == "0") return imaginary;
  return text("({}{}{})", real, imaginary.starts_with('-') ? "" : "+", imaginary);
}

void put_in_order(std::span<const Array> inputs, std::span<const Array> outputs,
                  const Attributes& /*attributes*/) {
  auto* orders = reinterpret_cast<int8_t*>(outputs[0].data());
  for (int64_t n = 0, size = outputs[0].size(); n < size; ++n) {
    const int order = string_at(inputs[0], n).compare(string_at(inputs[1], n));
    orders[n] = static_cast<int8_t>(std::clamp(order, -1, 1));
  }
}

void convert(std::span<const Array> inputs, std::span<const Array> outputs,
             const Attributes& /*attributes*/) {
  const Array& from = inputs[0];
  const Array& to = outputs[0];
  for (int64_t n = 0, size = to.size(); n < size; ++n) {
    if (to.dtype == DType::String) {
      elements_of(to)[n] = keep_string(written(from.at(n)));
    } else {
      parsed(string_at(from, n), to.dtype).store(to.data(), n);
    }
  }
}

}  // namespace

Array string_array(const Sizes& sizes, std::vector<std::string> strings) {
  Array array = Array::uninitialized(DType::String, sizes);
  if (array.size() != std::ssize(strings)) {
    fail<ArgumentError>("{} takes {} strings, but {} came", array.type(), array.size(),
                        strings.size());
  }
  const auto owner = std::make_shared<std::pair<Memory, std::vector<std::string>>>(
      array.memory, std::move(strings));
  std::ranges::transform(owner->second, elements_of(array),
                         [](const std::string& string) { return &string; });
  array.memory = Memory(owner, array.data());
  return array;
}

const std::string& string_at(const Array& array, int64_t position) {
  static const std::string empty;
  const std::string* element = elements_of(array)[position];
  return element != nullptr ? *element : empty;
}

Array with_own_strings(const Array& array) {
  std::vector<std::string> strings(array.size());
  for (int64_t n = 0; n < std::ssize(strings); ++n) strings[n] = string_at(array, n);
  return string_array(array.sizes, std::move(strings));
}

StringScope::StringScope() { ++scope_depth; }

StringScope::~StringScope() {
  if (--scope_depth == 0) kept_strings.clear();
}

const std::string* keep_string(std::string string) {
  return &kept_strings.emplace_front(std::move(string));
}

void register_string_functions() {
  static std::once_flag once;
  std::call_once(once, [] {
    register_host_function(std::string(compare_strings), put_in_order);
    register_host_function(std::string(cast_strings), convert);
  });
}

}  // namespace plait
