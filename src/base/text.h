#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

namespace plait {

using FormatArgument = std::variant<int64_t, double, std::string>;

template <class T>
FormatArgument to_format_argument(const T& value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<double>(value);
  } else if constexpr (std::is_constructible_v<std::string, T>) {
    return std::string(value);
  } else {
    return to_string(value);
  }
}

std::string format_arguments(std::string_view pattern,
                             std::initializer_list<FormatArgument> arguments);

/// Formats as fmt does, for numbers, strings and anything with a `to_string`. The arguments are
/// converted first so that only one source file pays for compiling fmt.
template <class... Arguments>
std::string text(std::string_view pattern, const Arguments&... arguments) {
  return format_arguments(pattern, {to_format_argument(arguments)...});
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string joined;
  std::string_view before;
  for (const auto& item : items) {
    const FormatArgument argument = to_format_argument(item);
    const auto* ready = std::get_if<std::string>(&argument);
    joined.append(before).append(ready != nullptr ? *ready : format_arguments("{}", {argument}));
    before = separator;
  }
  return joined;
}

/// A user's name in double quotes, escaped so that it is valid UTF-8 on one line.
std::string quote(std::string_view name);

/// Gives the name itself if it is one word and could not be taken for a number, and otherwise
/// quoted.
std::string quote_unless_plain(std::string_view name);

/// Writes a byte count for people, as in "1.5 MB".
std::string describe_bytes(double bytes);

/// The 128-bit xxHash of `bytes`, as 32 hexadecimal digits.
std::string digest(std::string_view bytes);

template <class ErrorType, class... Arguments>
[[noreturn]] void fail(std::string_view pattern, const Arguments&... arguments) {
  throw ErrorType(text(pattern, arguments...));
}

}  // namespace plait
