#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/translations.h"

// Tokens become numbers, and the host walks a trie of the pool's n-grams from each of them.

namespace plait::onnx {

using namespace ops;

namespace {

/// A token's number is its last position in the pool, or -1.
struct NumberedTokens {
  Tensor input;
  Sizes pool;
};

template <class Token>
NumberedTokens number_tokens(const Tensor& x, const std::vector<Token>& pool) {
  std::map<Token, int64_t> numbers;
  for (int64_t n = 0; n < std::ssize(pool); ++n) numbers[pool[n]] = n;
  return {position_among(x, constant_list(pool)),
          map_each(pool, [&](const Token& token) { return numbers.at(token); })};
}

/// Node 0 is the root.
struct NgramTrie {
  void insert(std::span<const int64_t> tokens, int64_t ngram) {
    int64_t node = 0;
    for (const int64_t token : tokens) {
      const auto [edge, is_new] = edges.try_emplace({node, token}, std::ssize(ngrams));
      if (is_new) ngrams.push_back(-1);
      node = edge->second;
    }
    ngrams[node] = ngram;
  }

  /// Sorted triples of parent, token and child.
  Tensor edge_table() const {
    Sizes table;
    for (const auto& [from, child] : edges)
      table.insert(table.end(), {from.first, from.second, child});
    return constant_list(table);
  }

  std::map<std::pair<int64_t, int64_t>, int64_t> edges;
  /// The number of the n-gram that ends in each node, or -1.
  Sizes ngrams = {-1};
};

NgramTrie read_ngram_trie(Call& call, const Sizes& pool, int64_t total) {
  const auto shortest = call.required<int64_t>("min_gram_length");
  const auto longest = call.required<int64_t>("max_gram_length");
  if (shortest < 1 || longest < shortest) throw FormatError("the n-gram lengths are no range");
  const Sizes starts = joined(call.required<Sizes>("ngram_counts"), {std::ssize(pool)});
  if (starts[0] < 0 || !std::ranges::is_sorted(starts)) {
    throw FormatError("ngram_counts must be ascending positions in the pool");
  }
  NgramTrie trie;
  int64_t number = 0;
  for (int length = 1; length < count(starts); ++length) {
    for (int64_t start = starts[length - 1]; start < starts[length]; start += length, ++number) {
      if (start + length > starts[length]) throw FormatError("the pool has an incomplete n-gram");
      if (number >= total) throw FormatError("ngram_indexes is too short for the pool");
      if (length < shortest || length > longest) continue;
      trie.insert(std::span(pool).subspan(start, length), number);
    }
  }
  return trie;
}

template <class Item>
std::span<Item> items_in(const Array& array) {
  return {reinterpret_cast<Item*>(array.data()), array.bytes().size() / sizeof(Item)};
}

void count_ngrams(std::span<const Array> inputs, std::span<const Array> outputs,
                  const plait::Attributes& settings) {
  using Edge = std::array<int64_t, 3>;
  const auto tokens = items_in<const int64_t>(inputs[0]);
  const auto edges = items_in<const Edge>(inputs[1]);
  const auto ngrams = items_in<const int64_t>(inputs[2]);
  const auto counts = items_in<int64_t>(outputs[0]);
  const int64_t length = inputs[0].sizes.back();
  const int64_t most_skips = std::min(std::get<int64_t>(settings.at("most_skips")), length);
  std::ranges::fill(counts, 0);
  for (int64_t first = 0; first < std::ssize(tokens); ++first) {
    const int64_t row = first / length;
    for (int64_t skips = 0; skips <= most_skips; ++skips) {
      int64_t node = 0;
      for (int64_t at = first; at < (row + 1) * length; at += skips + 1) {
        const auto edge = std::ranges::lower_bound(edges, Edge{node, tokens[at], 0});
        if (edge == edges.end() || (*edge)[0] != node || (*edge)[1] != tokens[at]) break;
        node = (*edge)[2];
        // A single token is the same n-gram for any number of skips.
        if (ngrams[node] < 0 || (at == first && skips > 0)) continue;
        ++counts[row * outputs[0].sizes.back() + ngrams[node]];
      }
    }
  }
}

Tensor weigh_ngram_counts(Call& call, const Tensor& counts) {
  const std::string mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  const auto weights = call.find<std::vector<double>>("weights").value_or(std::vector<double>());
  Tensor terms = cast(mode == "IDF" ? minimum(counts, 1) : counts, DType::Float32);
  if (mode == "TF" || weights.empty()) return terms;
  if (shape_of(counts).back() != std::ssize(weights)) {
    throw FormatError("there must be a weight for each n-gram");
  }
  return terms * cast(constant_list(weights), DType::Float32);
}

}  // namespace

Results translate_tf_idf_vectorizer(Call& call) {
  const Tensor x = rank_of(call.input(0)) == 0 ? flatten(call.input(0)) : call.input(0);
  if (rank_of(x) > 2) fail<ArgumentError>("expected a vector or a matrix, got {}", type_of(x));
  const NumberedTokens tokens =
      x.dtype() == DType::String
          ? number_tokens(x, call.required<std::vector<std::string>>("pool_strings"))
          : number_tokens(as_int64(x, "n-grams"), call.required<Sizes>("pool_int64s"));
  const auto columns = call.required<Sizes>("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0) {
    throw FormatError("ngram_indexes must be positions in the result");
  }
  const auto most_skips = call.required<int64_t>("max_skip_count");
  if (most_skips < 0) throw FormatError("max_skip_count is negative");
  const NgramTrie trie = read_ngram_trie(call, tokens.pool, std::ssize(columns));
  Shape shape = shape_of(x);
  shape.back() = std::ssize(columns);
  const Tensor counts = call_host("count_ngrams", count_ngrams,
                                  {tokens.input, trie.edge_table(), constant_list(trie.ngrams)},
                                  {{DType::Int64, shape}}, {{"most_skips", most_skips}})[0];
  shape.back() = Expr(std::ranges::max(columns)) + 1;
  return index_put(zeros(shape), {Ellipsis{}, constant_list(columns)},
                   weigh_ngram_counts(call, counts), true);
}

}  // namespace plait::onnx
