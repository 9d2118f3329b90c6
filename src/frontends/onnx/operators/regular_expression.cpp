#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "frontends/onnx/operators/translations.h"

// PCRE2 does the matching, as its syntax includes RE2's. The static RE2 that distributions ship
// cannot be linked into a shared library, and std::regex overflows the stack on a long string.

namespace plait::onnx {
namespace {

std::string describe_pcre2_error(int code) {
  std::array<char, 256> message{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

/// The length of what starts `rest`, if a bracket in it neither opens nor closes a class.
size_t pattern_token_length(std::string_view rest, bool is_in_class) {
  const auto through = [&](std::string_view end) {
    return std::min(rest.find(end, 2), rest.size() - 2) + 2;
  };
  if (rest.starts_with("\\Q")) return through("\\E");
  if (rest.starts_with('\\')) return std::min<size_t>(2, rest.size());
  if (is_in_class) {
    return rest.starts_with("[:") && rest.find(":]", 2) == rest.find(']') - 1 ? through(":]") : 1;
  }
  // A class may start with a closing bracket.
  if (rest.starts_with("[^]")) return 3;
  return rest.starts_with("[]") ? 2 : 1;
}

/// RE2 and PCRE2 differ on the vertical tab. To RE2 it is no space, and \v stands for nothing else.
std::string in_pcre2_syntax(std::string_view rest) {
  std::string result;
  bool is_in_class = false;
  while (!rest.empty()) {
    const std::string_view token = rest.substr(0, pattern_token_length(rest, is_in_class));
    rest.remove_prefix(token.size());
    if (token == "\\s" || token == "\\S") {
      // Each ends in a range, so that a dash after it starts none.
      const std::string members =
          token == "\\s" ? R"(\x20\f\r\t-\n)" : R"(\x00-\x08\x0B\x0E-\x1F\x21-\x{10FFFF})";
      result += is_in_class ? members : "[" + members + "]";
    } else {
      result += token == "\\v" ? "\\x0B" : token;
    }
    is_in_class = is_in_class ? token != "]" : token.starts_with('[');
  }
  return result;
}

bool matches_whole(const pcre2_code* code, pcre2_match_data* scratch, const std::string& subject) {
  const int outcome = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(subject.data()),
                                  subject.size(), 0, 0, scratch, nullptr);
  // What is not UTF-8 matches nothing, so such a subject is tried in pieces.
  if (outcome >= 0) {
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(scratch);
    return ends[0] == 0 && ends[1] == subject.size();
  }
  if (outcome == PCRE2_ERROR_NOMATCH) return false;
  fail<Error>("cannot match a string of {} bytes: {}", subject.size(),
              describe_pcre2_error(outcome));
}

std::shared_ptr<pcre2_code> compile_pattern(const std::string& pattern, uint32_t options) {
  options |= PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_CIRCUMFLEX | PCRE2_NEVER_BACKSLASH_C;
  // Backtracking may take this many KiB.
  const std::string source = "(*LIMIT_HEAP=1048576)" + in_pcre2_syntax(pattern);
  int problem = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options, &problem, &offset, nullptr);
  if (code != nullptr) return {code, pcre2_code_free};
  fail<FormatError>("the pattern {} is not valid: {}", quote(pattern),
                    describe_pcre2_error(problem));
}

std::shared_ptr<pcre2_match_data> new_match_data() {
  return {pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
}

}  // namespace

std::function<bool(const std::string&)> compile_regular_expression(const std::string& pattern) {
  const auto code =
      compile_pattern(pattern, PCRE2_MATCH_INVALID_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED);
  return [code, scratch = new_match_data()](const std::string& subject) {
    return matches_whole(code.get(), scratch.get(), subject);
  };
}

/// PCRE2's other matcher follows all alternatives at once, and so finds the longest.
Search compile_search(const std::string& pattern) {
  constexpr int64_t states_per_character = 64;
  std::vector<int> states(1024 + states_per_character * pattern.size());
  return [code = compile_pattern(pattern, 0), scratch = new_match_data(), states](
             std::string_view subject, size_t from) mutable -> std::optional<std::string_view> {
    const int outcome = pcre2_dfa_match(code.get(), reinterpret_cast<PCRE2_SPTR>(subject.data()),
                                        subject.size(), from, PCRE2_NO_UTF_CHECK, scratch.get(),
                                        nullptr, states.data(), states.size());
    if (outcome == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (outcome < 0) fail<Error>("cannot search a string: {}", describe_pcre2_error(outcome));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(scratch.get());
    return subject.substr(ends[0], ends[1] - ends[0]);
  };
}

void check_utf8(std::string_view subject) {
  static const std::shared_ptr<pcre2_code> anything = compile_pattern("", 0);
  const int outcome = pcre2_match(anything.get(), reinterpret_cast<PCRE2_SPTR>(subject.data()),
                                  subject.size(), 0, 0, new_match_data().get(), nullptr);
  if (outcome < 0) fail<ArgumentError>("a string is not valid: {}", describe_pcre2_error(outcome));
}

}  // namespace plait::onnx
