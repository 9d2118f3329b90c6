#include <climits>
#include <clocale>
#include <cwchar>
#include <cwctype>

#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/translations.h"
#include "runtime/builtins/strings.h"
#include "trace/staging.h"

namespace plait::onnx {
namespace {

using namespace ops;

void concatenate_strings(std::span<const Array> inputs, std::span<const Array> outputs,
                         const plait::Attributes& /*settings*/) {
  for (int64_t n = 0, size = outputs[0].size(); n < size; ++n) {
    store_string(outputs[0], n, string_at(inputs[0], n) + string_at(inputs[1], n));
  }
}

Results translate_string_concat(Call& call) {
  const Tensors both = broadcast_together({string_input(call, 0), string_input(call, 1)}, "concat");
  return call_host("concatenate_strings", concatenate_strings, both, {type_of(both[0])});
}

/// Has this thread read and write UTF-8 while the result lives, whatever the process's locale is.
[[nodiscard]] std::shared_ptr<void> use_utf8() {
  static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (utf8 == nullptr) throw UnsupportedError("changing case needs the locale C.UTF-8");
  return {uselocale(utf8), uselocale};
}

/// A byte that is no part of a character stays as it is.
std::string string_in_case(std::string_view rest, bool is_upper) {
  std::string result;
  while (!rest.empty()) {
    std::mbstate_t state{};
    wchar_t letter = 0;
    size_t length = std::mbrtowc(&letter, rest.data(), rest.size(), &state);
    if (length == 0 || length > rest.size()) {
      length = 1;
      result += rest[0];
    } else {
      std::array<char, MB_LEN_MAX> bytes{};
      const wint_t changed = is_upper ? std::towupper(letter) : std::towlower(letter);
      const size_t written = std::wcrtomb(bytes.data(), static_cast<wchar_t>(changed), &state);
      result += written <= bytes.size() ? std::string_view(bytes.data(), written)
                                        : rest.substr(0, length);
    }
    rest.remove_prefix(length);
  }
  return result;
}

void change_case(std::span<const Array> inputs, std::span<const Array> outputs,
                 const plait::Attributes& settings) {
  const auto scope = use_utf8();
  const bool is_upper = std::get<bool>(settings.at("is_upper"));
  for (int64_t n = 0, size = outputs[0].size(); n < size; ++n) {
    store_string(outputs[0], n, string_in_case(string_at(inputs[0], n), is_upper));
  }
}

Tensor strings_in_case(const Tensor& x, bool is_upper) {
  return call_host("change_case", change_case, {x}, {type_of(x)}, {{"is_upper", is_upper}})[0];
}

Tensor without_stop_words(Call& call, const Tensor& words) {
  const bool is_exact = call.flag("is_case_sensitive");
  auto listed = call.find<std::vector<std::string>>("stopwords");
  if (!listed || listed->empty()) return words;
  if (!is_exact) {
    const auto scope = use_utf8();
    for (std::string& word : *listed) word = string_in_case(word, false);
  }
  const Tensor compared = is_exact ? words : strings_in_case(words, false);
  return masked_select(words, position_among(compared, constant_list(*listed)) < 0);
}

Results translate_string_normalizer(Call& call) {
  const Tensor& x = string_input(call, 0);
  if (rank_of(x) != 1 && (rank_of(x) != 2 || !assume_equal(shape_of(x)[0], 1))) {
    fail<ArgumentError>("expected [words] or [1, words], got {}", type_of(x));
  }
  // These languages alone pair single letters differently: I with a dotless i.
  const std::string locale = call.find<std::string>("locale").value_or("");
  const std::string language = locale.substr(0, locale.find_first_of("_-."));
  if (language == "tr" || language == "az") {
    fail<UnsupportedError>("the locale {} is not supported", quote(locale));
  }
  Tensor words = without_stop_words(call, flatten(x));
  const std::string action = call.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") words = strings_in_case(words, action == "UPPER");
  // Where no word is left, one empty string is.
  words = pad_axis(words, 0, 0, maximum(1 - shape_of(words)[0], 0), zeros({}, DType::String));
  return rank_of(x) == 1 ? words : expand_dims(words, 0);
}

std::vector<std::string_view> string_pieces(std::string_view rest,
                                            const plait::Attributes& settings) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  const auto& delimiter = std::get<std::string>(settings.at("delimiter"));
  const int64_t most_splits = std::get<int64_t>(settings.at("most_splits"));
  const bool at_spaces = delimiter.empty();
  if (at_spaces) {
    rest = rest.substr(0, rest.find_last_not_of(spaces) + 1);
    if (rest.empty()) return {};
  }
  std::vector<std::string_view> pieces;
  while (true) {
    if (at_spaces) rest.remove_prefix(rest.find_first_not_of(spaces));
    const size_t end = at_spaces ? rest.find_first_of(spaces) : rest.find(delimiter);
    if (end == std::string_view::npos || std::ssize(pieces) == most_splits) break;
    pieces.push_back(rest.substr(0, end));
    rest.remove_prefix(end + delimiter.size());
  }
  pieces.push_back(rest);
  return pieces;
}

void count_string_pieces(std::span<const Array> inputs, std::span<const Array> outputs,
                         const plait::Attributes& settings) {
  auto* counts = reinterpret_cast<int64_t*>(outputs[0].data());
  for (int64_t n = 0, size = inputs[0].size(); n < size; ++n) {
    counts[n] = std::ssize(string_pieces(string_at(inputs[0], n), settings));
  }
}

void split_strings(std::span<const Array> inputs, std::span<const Array> outputs,
                   const plait::Attributes& settings) {
  const int64_t width = outputs[0].sizes.back();
  for (int64_t n = 0, size = inputs[0].size(); n < size; ++n) {
    std::vector<std::string_view> pieces = string_pieces(string_at(inputs[0], n), settings);
    pieces.resize(width);
    for (int64_t k = 0; k < width; ++k) {
      store_string(outputs[0], n * width + k, std::string(pieces[k]));
    }
  }
}

Results translate_string_split(Call& call) {
  const Tensor& x = string_input(call, 0);
  check_rank(rank_of(x) + 1);
  const plait::Attributes settings = {
      {"delimiter", call.find<std::string>("delimiter").value_or("")},
      {"most_splits", call.integer("maxsplit", -1)}};
  const Tensor counts = call_host("count_string_pieces", count_string_pieces, {x},
                                  {{DType::Int64, shape_of(x)}}, settings)[0];
  const Expr width = size_from_data(maximum(reshape(max_over(flatten(counts), {0}), {}), 0));
  return Tensors{call_host("split_strings", split_strings, {x},
                           {{DType::String, joined(shape_of(x), {width})}}, settings)[0],
                 counts};
}

void match_strings(std::span<const Array> inputs, std::span<const Array> outputs,
                   const plait::Attributes& settings) {
  const auto is_match = compile_regular_expression(std::get<std::string>(settings.at("pattern")));
  auto* matches = reinterpret_cast<bool*>(outputs[0].data());
  for (int64_t n = 0, size = inputs[0].size(); n < size; ++n) {
    matches[n] = is_match(string_at(inputs[0], n));
  }
}

Results translate_regex_full_match(Call& call) {
  const Tensor& x = string_input(call, 0);
  const auto pattern = call.required<std::string>("pattern");
  // A bad pattern is refused now, rather than on each call.
  compile_regular_expression(pattern);
  return call_host("match_strings", match_strings, {x}, {{DType::Bool, shape_of(x)}},
                   {{"pattern", pattern}});
}

}  // namespace

const Tensor& string_input(const Call& call, int position) {
  const Tensor& x = call.input(position);
  if (x.dtype() != DType::String) fail<ArgumentError>("expected strings, got {}", type_of(x));
  return x;
}

void store_string(const Array& array, int64_t position, std::string string) {
  reinterpret_cast<const std::string**>(array.data())[position] =
      string.empty() ? nullptr : keep_string(std::move(string));
}

OperatorTable text_operators() {
  return {
      {"RegexFullMatch", translate_regex_full_match},    {"StringConcat", translate_string_concat},
      {"StringNormalizer", translate_string_normalizer}, {"StringSplit", translate_string_split},
      {"TfIdfVectorizer", translate_tf_idf_vectorizer},
  };
}

}  // namespace plait::onnx
