#pragma once

#include "kernel/builder.h"
#include "ops/attention.h"

namespace plait {

/// The edge cases of a softmax that sees its row a block at a time.
class RunningSoftmax {
 public:
  explicit RunningSoftmax(const Composite& attention)
      : undefined_(static_cast<ops::UndefinedRow>(attention.attributes[0])) {}

  /// While all scores are -inf, subtracting their maximum would give NaN.
  static kernel::Value shift_for(kernel::Value largest);
  /// A row that will be dropped mixes finite weights, so that only a value can make it NaN, as when
  /// its weights are zeros.
  kernel::Value usable(kernel::Value weight) const;
  /// What the weights of a row are multiplied by.
  kernel::Value normalizer(kernel::Value total, kernel::Value keys) const;

 private:
  ops::UndefinedRow undefined_;
};

}  // namespace plait
