#pragma once

#include <array>

#include "ops/attention/attention.h"
#include "ops/core/core.h"

// The attention operator that every front end calls. It checks its operands, and turns its options
// into the score function of the composite in attention.h.

namespace plait::ops {

/// What a front end can ask for beyond the public options.
struct AttentionConventions {
  UndefinedRow undefined = UndefinedRow::ZeroIfMasked;
  /// If set, a key that the options hide keeps its score, and this is added to it in place of its
  /// float mask. A NaN score then still spoils its row, as it does in ONNX.
  std::optional<double> hidden_mask = {};
  /// A promise that query number q sees no key after q + lead, which is not negative. Schedules
  /// skip key blocks by such a formula, which they cannot do by positions that are data.
  std::optional<Expr> lead = {};
};

class DotProductAttention {
 public:
  DotProductAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                      const AttentionOptions& options, AttentionConventions conventions = {});

  /// [batch..., queries, width], in the operands' type.
  Tensor result() const;
  /// The composite that computes the result without dropout, in float32 at least. Heads that share
  /// their keys have an axis of their own.
  Tensor fused() const;

  /// The scores and their softmax as [batch..., queries, keys], in float32 at least.
  Tensor scores(double hidden = -infinity) const;
  Tensor weights() const;

 private:
  /// What the score function reads, after the scale, in the order of the composite's operands. A
  /// query sees the keys from FirstKey up to EndKey.
  enum Extra : uint8_t { Mask, Bias, FirstKey, EndKey, Sink };
  using Extras = std::array<Tensor, Sink + 1>;

  [[noreturn]] void refuse(std::string_view why) const;
  void check_operands() const;
  void find_batch();
  Tensor grouped(const Tensor& x) const;
  Tensor shared(const Tensor& x) const;
  Tensor fitted(const Tensor& x, const Shape& shape, std::string_view what) const;
  Tensor floats(const Tensor& x, const Shape& shape, std::string_view what) const;
  Tensor integers(const Tensor& x, const Shape& shape, std::string_view what) const;
  Tensor with_sink(const Tensor& x, int axis_from_end) const;
  void take_masks();
  void take_positions();

  AttentionOperands operands() const;
  Tensor score(const Tensor& products, const Tensors& operands, double hidden) const;
  Tensor masked(const Tensor& scores, const Extras& extras, const Tensors& conditions,
                double hidden) const;
  Tensor stored_scores(double hidden) const;
  Tensor for_each_key(const Tensor& x) const;

  const Tensor query_;
  const Tensor key_;
  const Tensor value_;
  const AttentionOptions options_;
  const AttentionConventions conventions_;
  Shape batch_;
  Expr queries_;
  Expr keys_;
  /// How many key heads the query heads divide among, or 0 if the heads broadcast as they are.
  int64_t groups_ = 0;
  /// Only the extras that the options need are set. Each broadcasts to the scores with any sink.
  Extras extras_;
  /// The first and the last key that a query sees, where they are formulas of its number, index 0.
  std::optional<Expr> first_key_;
  std::optional<Expr> last_key_;
};

/// `scale`, or else 1 / sqrt(depth), as a scalar of the type of `query`.
Tensor score_scale(const Tensor& query, std::optional<double> scale);

/// A view of [batch, heads, ...] with `heads` heads, in which each of its own is repeated in a run.
Tensor repeat_heads(const Tensor& x, const Expr& heads);

}  // namespace plait::ops
