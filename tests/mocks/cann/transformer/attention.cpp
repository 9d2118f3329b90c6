#include <limits>
#include <numeric>
#include <string_view>

#include "operators.h"

// The conventions of the masks are not confirmed, so only attention without any is accepted.

namespace cann {
namespace {

using Values = std::vector<double>;
constexpr int64_t lanes = 8;

struct Settings {
  double keep_probability;
  int64_t pre_tokens, next_tokens, heads;
  std::string_view layout;
  int64_t inner_precise, sparse_mode, pse_type;
};

struct Attention {
  /// `all` begin with the query, the key and the value.
  Attention(const std::vector<Tensor>& all, const std::vector<const void*>& optional,
            const Settings& settings) {
    for (const void* argument : optional) require(argument == nullptr, "no mask or bias");
    require(all[0].rank() == 4 && all[1].rank() == 4 && settings.layout == "BNSD", "BNSD");
    queries = all[0].sizes[2];
    keys = all[1].sizes[2];
    depth = all[0].sizes[3];
    rows = all[0].count() / depth;
    require_alike(all[1], all[2]);
    require(all[1].sizes == Ints{all[0].sizes[0], settings.heads, keys, depth} &&
                all[0].sizes[1] == settings.heads,
            "shapes that fit");
    require(all[0].type == all[1].type && is_real(all[0].type) && all[0].type != float64, "floats");
    require(settings.keep_probability == 1 && settings.pre_tokens >= queries &&
                settings.next_tokens >= keys && settings.inner_precise == 0 &&
                settings.sparse_mode == 0 && settings.pse_type == 1,
            "plain settings");
    statistics = {all[0].sizes[0], settings.heads, queries, lanes};
  }

  void require_statistic(const Tensor& tensor) const {
    require(tensor.type == float32 && tensor.sizes == statistics, "eight floats for each query");
  }

  /// The row of the keys or values that a query's row meets.
  int64_t key_row(int64_t row, int64_t key) const { return row / queries * keys + key; }

  double dot(const Values& x, int64_t first, const Values& y, int64_t second) const {
    const double* start = &x[first * depth];
    return std::inner_product(start, start + depth, &y[second * depth], 0.0);
  }

  void add_row(Values& to, int64_t target, const Values& from, int64_t source, double scale) const {
    for (int64_t n = 0; n < depth; ++n) to[target * depth + n] += scale * from[source * depth + n];
  }

  int64_t rows, queries, keys, depth;
  Ints statistics;
};

}  // namespace

OPERATOR(FlashAttentionScoreV2, T query, T key, T value, T real_shift, T drop_mask, T padding_mask,
         T attention_mask, IA prefix, IA query_start, IA key_start, double scale,
         double keep_probability, int64_t pre_tokens, int64_t next_tokens, int64_t heads,
         char* layout, int64_t inner_precise, int64_t sparse_mode, int64_t pse_type, T softmax_max,
         T softmax_sum, T softmax_out, T attention_out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(query),        call.in(key),          call.in(value),
                          call.out(softmax_max), call.out(softmax_sum), call.out(attention_out),
                          call.out(softmax_out)};
    const Attention shape(
        all, {real_shift, drop_mask, padding_mask, attention_mask, prefix, query_start, key_start},
        {keep_probability, pre_tokens, next_tokens, heads, layout, inner_precise, sparse_mode,
         pse_type});
    shape.require_statistic(all[3]);
    shape.require_statistic(all[4]);
    require_alike(all[0], all[5]);
    return [=] {
      const Values q = values_of(all[0]), k = values_of(all[1]), v = values_of(all[2]);
      Values largest, totals, result(q.size()), scores(shape.keys);
      for (int64_t row = 0; row < shape.rows; ++row) {
        for (int64_t n = 0; n < shape.keys; ++n)
          scores[n] = scale * shape.dot(q, row, k, shape.key_row(row, n));
        largest.insert(largest.end(), lanes, std::ranges::max(scores));
        for (double& score : scores) score = std::exp(score - largest.back());
        totals.insert(totals.end(), lanes, std::accumulate(scores.begin(), scores.end(), 0.0));
        for (int64_t n = 0; n < shape.keys; ++n) {
          shape.add_row(result, row, v, shape.key_row(row, n), scores[n] / totals.back());
        }
      }
      assign(all[3], largest);
      assign(all[4], totals);
      assign(all[5], result);
    };
  });
}

OPERATOR(FlashAttentionScoreGradV2, T query, T key, T value, T dy, T pse_shift, T drop_mask,
         T padding_mask, T attention_mask, T softmax_max, T softmax_sum, T softmax_in,
         T attention_in, IA prefix, IA query_start, IA key_start, double scale,
         double keep_probability, int64_t pre_tokens, int64_t next_tokens, int64_t heads,
         char* layout, int64_t inner_precise, int64_t sparse_mode, int64_t pse_type, T dq, T dk,
         T dv, T dpse) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.in(query),      call.in(key),          call.in(value),
                          call.in(dy),         call.in(attention_in), call.in(softmax_max),
                          call.in(softmax_sum)};
    const std::vector results{call.out(dq), call.out(dk), call.out(dv), call.out(dpse)};
    const Attention shape(all,
                          {pse_shift, drop_mask, padding_mask, attention_mask, softmax_in, prefix,
                           query_start, key_start},
                          {keep_probability, pre_tokens, next_tokens, heads, layout, inner_precise,
                           sparse_mode, pse_type});
    for (const int n : {0, 1, 2}) require_alike(all[n], results[n]);
    for (const int n : {3, 4}) require_alike(all[n], all[0]);
    for (const int n : {5, 6}) shape.require_statistic(all[n]);
    return [=] {
      const Values q = values_of(all[0]), k = values_of(all[1]), v = values_of(all[2]);
      const Values given = values_of(all[3]), result = values_of(all[4]);
      const Values largest = values_of(all[5]), totals = values_of(all[6]);
      Values of_q(q.size()), of_k(k.size()), of_v(v.size());
      for_each_position({shape.rows, shape.keys}, [&](const Ints& at) {
        const int64_t row = at[0], other = shape.key_row(row, at[1]),
                      lane = row * lanes + at[1] % lanes;
        const double weight =
            std::exp(scale * shape.dot(q, row, k, other) - largest[lane]) / totals[lane];
        const double slope =
            scale * weight * (shape.dot(given, row, v, other) - shape.dot(given, row, result, row));
        shape.add_row(of_q, row, k, other, slope);
        shape.add_row(of_k, other, q, row, slope);
        shape.add_row(of_v, other, given, row, weight);
      });
      assign(results[0], of_q);
      assign(results[1], of_k);
      assign(results[2], of_v);
    };
  });
}

OPERATOR(ApplyRotaryPosEmb, T query, T key, T cos, T sin, int64_t layout) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const std::vector all{call.out(query), call.out(key), call.in(cos), call.in(sin)};
    require(layout == 1 && all[0].rank() == 4 && all[0].sizes[2] == 1, "BSND with one head");
    require(all[0].sizes[3] % 2 == 0 && is_real(all[0].type) && all[0].type != float64,
            "pairs of floats");
    for (const Tensor& tensor : all) require_alike(tensor, all[0]);
    return [=] {
      const Values cosine = values_of(all[2]), sine = values_of(all[3]);
      const size_t half = all[0].sizes[3] / 2;
      for (const Tensor& tensor : {all[0], all[1]}) {
        const Values x = values_of(tensor);
        Values turned(x.size());
        for (size_t n = 0; n < x.size(); ++n) {
          turned[n] = x[n] * cosine[n] + (n / half % 2 == 0 ? -x[n + half] : x[n - half]) * sine[n];
        }
        assign(tensor, turned);
      }
    };
  });
}

}  // namespace cann
