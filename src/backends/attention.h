#pragma once

#include "graph/node.h"
#include "kernel/index_space.h"
#include "ops/attention/attention.h"

// What the attention schedules of all backends share: which keys a score function hides, and the
// edge cases of the online softmax.

namespace plait {

/// Whether a score is -inf throughout.
bool is_hidden_score(const Tensor& score);

/// How many of the first keys can be visible to any of the queries before `end_query`, rounded up
/// to `multiple` within their number. The last two of `indices` are the variables of query and key.
kernel::Value visible_keys(kernel::IndexSpace& space, const Tensor& scores, const Indices& indices,
                           kernel::Value end_query, int multiple);

/// What the last steps of the score function, which add masks or choose by them, make of a 0.
std::optional<Tensor> additive_mask(const Tensor& scores, const Tensor& products);

/// The edge cases of an online softmax, which sees its row a block at a time.
///
/// On the CPU, the weights are not divided by their total until the end, and come from
/// `scaled_exp`. Their sum with large values may thus overflow where the mean would not. A row to
/// which that happens is mixed in a second round, in which its maximum is known from the start and
/// each weight is multiplied by a *gain*, the row's normalizer. Any other gain is 1.
class OnlineSoftmax {
 public:
  explicit OnlineSoftmax(const Composite& attention)
      : undefined_(attention.attributes.as<ops::AttentionAttributes>().undefined) {}

  /// While all scores are -inf, subtracting their maximum would give NaN.
  static kernel::Value shift_for(kernel::Value largest);
  /// A row that will be dropped mixes finite weights, so that only a value can make it NaN, as when
  /// its weights are zeros.
  kernel::Value usable(kernel::Value weight) const;
  /// What the weights of a row are multiplied by.
  kernel::Value normalizer(kernel::Value total, kernel::Value keys) const;

  /// Runs `round`, and runs it once more if it returns true.
  static void for_each_round(kernel::Builder& builder, const std::function<kernel::Value()>& round);
  /// What is left to multiply the mixed values by.
  static kernel::Value last_factor(kernel::Value normalizer, kernel::Value gain);
  /// `probe`, which starts as 0, or NaN if `mixed` is not finite.
  static kernel::Value probed(kernel::Value probe, kernel::Value mixed);
  /// Whether a second round can help a row whose mixed values gave `probe`.
  static kernel::Value has_overflowed(kernel::Value probe, kernel::Value normalizer);

 private:
  ops::UndefinedRow undefined_;
};

}  // namespace plait
