#include <fmt/format.h>

#include <array>

#include "commands.h"

namespace plait::cli {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    switch (letter) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      default: result += letter;
    }
  }
  return result;
}

std::string printable(const std::string& name) {
  const std::string in_quotes = fmt::format("{:?}", name);
  return in_quotes.substr(1, in_quotes.size() - 2);
}

std::string escaped_name(const std::string& name) { return escaped(printable(name)); }

std::string first_few(const std::vector<std::string>& names) {
  const size_t shown = std::min<size_t>(names.size(), 3);
  std::string list;
  for (size_t n = 0; n < shown; ++n) list += fmt::format("{}{:?}", n == 0 ? "" : ", ", names[n]);
  return shown == names.size() ? list : fmt::format("{} and {} more", list, names.size() - shown);
}

std::string quantity(double value, std::string_view unit) {
  if (value == 0) return fmt::format("0 {}", unit);
  constexpr std::array prefixes{"n", "µ", "m", "", "k", "M", "G", "T", "P"};
  size_t prefix = 0;
  // From 999.5 on, three digits would round to 1e+03.
  for (value *= 1e9; value >= 999.5 && prefix + 1 < prefixes.size(); value /= 1e3) ++prefix;
  return fmt::format("{:.3g} {}{}", value, prefixes[prefix], unit);
}

std::string schedule_of(const std::string& kernel) { return kernel.substr(0, kernel.rfind('_')); }

}  // namespace plait::cli
