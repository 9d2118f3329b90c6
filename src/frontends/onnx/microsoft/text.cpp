#include <bit>
#include <cstring>

#include "frontends/onnx/operators/translations.h"
#include "runtime/builtins/strings.h"
#include "trace/staging.h"

// What scikit-learn's text pipelines are converted to.

namespace plait::onnx {
namespace {

using namespace ops;
using Tokens = std::vector<std::string_view>;

bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) != 0x80; }

/// The end of the character at `position`, which may lie just past the text.
size_t after_character(std::string_view subject, size_t position) {
  ++position;
  while (position < subject.size() && !starts_character(subject[position])) ++position;
  return position;
}

/// The first input of its host functions holds the texts, and the second the patterns.
class Tokenizer {
 public:
  Tokenizer(const Array& patterns, const plait::Attributes& settings)
      : shortest_(std::get<int64_t>(settings.at("shortest"))),
        separates_(std::get<bool>(settings.at("separates"))) {
    for (int64_t n = 0; n < patterns.size(); ++n)
      searches_.push_back(compile_search(string_at(patterns, n)));
  }

  Tokens operator()(std::string_view subject) const {
    check_utf8(subject);
    Tokens tokens{subject};
    for (const Search& search : searches_) {
      for (const std::string_view piece : std::exchange(tokens, {})) {
        separates_ ? add_gaps(search, piece, tokens) : add_matches(search, piece, tokens);
      }
    }
    return tokens;
  }

 private:
  bool add_if_long(std::string_view token, Tokens& tokens) const {
    const bool is_long = std::ranges::count_if(token, starts_character) >= shortest_;
    if (is_long) tokens.push_back(token);
    return is_long;
  }

  void add_matches(const Search& search, std::string_view subject, Tokens& tokens) const {
    for (size_t from = 0; from < subject.size();) {
      const std::optional<std::string_view> match = search(subject, from);
      if (!match) return;
      const size_t start = match->data() - subject.data();
      from = add_if_long(*match, tokens) ? start + match->size() : after_character(subject, start);
    }
  }

  void add_gaps(const Search& search, std::string_view subject, Tokens& tokens) const {
    for (size_t from = 0; from < subject.size();) {
      const std::optional<std::string_view> match = search(subject, from);
      const size_t start = match ? match->data() - subject.data() : subject.size();
      add_if_long(subject.substr(from, start - from), tokens);
      from = match && !match->empty() ? start + match->size() : after_character(subject, start);
    }
  }

  const int64_t shortest_;
  const bool separates_;
  std::vector<Search> searches_;
};

/// Texts with no token at all get no marks either.
void count_most_tokens(std::span<const Array> inputs, std::span<const Array> outputs,
                       const plait::Attributes& settings) {
  const Tokenizer tokenize(inputs[1], settings);
  int64_t most = 0;
  for (int64_t n = 0; n < inputs[0].size(); ++n) {
    most = std::max(most, std::ssize(tokenize(string_at(inputs[0], n))));
  }
  if (most > 0 && std::get<bool>(settings.at("marks"))) most += 2;
  Scalar::from_integer(most, DType::Int64).store(outputs[0].data(), 0);
}

void write_tokens(std::span<const Array> inputs, std::span<const Array> outputs,
                  const plait::Attributes& settings) {
  const Tokenizer tokenize(inputs[1], settings);
  const int64_t width = outputs[0].sizes.back();
  auto* row = reinterpret_cast<const std::string**>(outputs[0].data());
  std::fill_n(row, outputs[0].size(), keep_string(std::get<std::string>(settings.at("padding"))));
  for (int64_t n = 0; width > 0 && n < inputs[0].size(); ++n) {
    Tokens tokens = tokenize(string_at(inputs[0], n));
    if (std::get<bool>(settings.at("marks")))
      tokens = joined(joined(Tokens{"\x02"}, tokens), {"\x03"});
    for (int64_t k = 0; k < std::ssize(tokens); ++k) {
      store_string(outputs[0], n * width + k, std::string(tokens[k]));
    }
  }
}

Results translate_tokenizer(Call& call) {
  const Tensor& x = string_input(call, 0);
  check_rank(rank_of(x) + 1);
  auto patterns =
      call.find<std::vector<std::string>>("separators").value_or(std::vector<std::string>());
  bool separates = !patterns.empty();
  if (!separates) patterns = {call.required<std::string>("tokenexp")};
  // These two stand for single characters, of which a line break is one.
  if (patterns == std::vector<std::string>{separates ? "" : "."}) {
    patterns = {"(?s)."};
    separates = false;
  }
  // A bad pattern is refused now, rather than on each call.
  std::ranges::for_each(patterns, compile_search);
  const plait::Attributes settings{{"shortest", counting_attribute(call, "mincharnum")},
                                   {"separates", separates},
                                   {"marks", call.flag("mark")},
                                   {"padding", call.required<std::string>("pad_value")}};
  const Tensors operands{x, constant_list(patterns)};
  const Expr width = size_from_data(call_host("count_most_tokens", count_most_tokens, operands,
                                              {{DType::Int64, {}}}, settings)[0]);
  return call_host("write_tokens", write_tokens, operands,
                   {{DType::String, joined(shape_of(x), {width})}}, settings);
}

/// Austin Appleby's MurmurHash3, in its form for 32 bits.
uint32_t murmur_hash(std::span<const std::byte> bytes, uint32_t hash) {
  for (size_t first = 0; first < bytes.size(); first += 4) {
    const size_t length = std::min<size_t>(bytes.size() - first, 4);
    uint32_t word = 0;
    std::memcpy(&word, &bytes[first], length);
    hash ^= std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593;
    if (length == 4) hash = std::rotl(hash, 13) * 5 + 0xE6546B64;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85EBCA6B;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35;
  return hash ^ hash >> 16;
}

void hash_elements(std::span<const Array> inputs, std::span<const Array> outputs,
                   const plait::Attributes& settings) {
  const Array& x = inputs[0];
  const auto seed = static_cast<uint32_t>(std::get<int64_t>(settings.at("seed")));
  const int64_t width = byte_width(x.dtype);
  auto* hashes = reinterpret_cast<uint32_t*>(outputs[0].data());
  for (int64_t n = 0; n < x.size(); ++n) {
    hashes[n] = murmur_hash(x.dtype == DType::String ? std::as_bytes(std::span(string_at(x, n)))
                                                     : x.bytes().subspan(n * width, width),
                            seed);
  }
}

Results translate_murmur_hash(Call& call) {
  const Tensor& x = call.input(0);
  if (bit_width(x.dtype()) < 32) refuse_type("MurmurHash3", x.dtype());
  const DType dtype = call.flag("positive", true) ? DType::UInt32 : DType::Int32;
  return call_host("hash_elements", hash_elements, {x}, {{dtype, shape_of(x)}},
                   {{"seed", call.integer("seed", 0)}});
}

}  // namespace

OperatorTable microsoft_text_operators() {
  return {{"com.microsoft::MurmurHash3", translate_murmur_hash},
          {"com.microsoft::Tokenizer", translate_tokenizer}};
}

}  // namespace plait::onnx
