#include "backends/running_softmax.h"

#include "ops/elementwise.h"

namespace plait {

using kernel::Value;

Value RunningSoftmax::shift_for(Value largest) {
  return select(kernel::equal(largest, -ops::infinity), like(largest, 0), largest);
}

Value RunningSoftmax::usable(Value weight) const {
  if (undefined_ != ops::UndefinedRow::Zero) return weight;
  return select(kernel::equal(weight, weight), weight, like(weight, 0));
}

Value RunningSoftmax::normalizer(Value total, Value keys) const {
  Value is_dropped = kernel::equal(keys, 0);
  if (undefined_ == ops::UndefinedRow::ZeroIfMasked) is_dropped = kernel::equal(total, 0);
  if (undefined_ == ops::UndefinedRow::Zero) is_dropped = !(total > 0);
  const Value reciprocal = like(total, 1) / total;
  return select(is_dropped, like(total, 0), reciprocal);
}

}  // namespace plait
