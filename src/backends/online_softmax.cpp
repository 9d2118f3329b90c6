#include "backends/online_softmax.h"

#include "ops/core/core.h"

namespace plait {

using kernel::Value;

Value OnlineSoftmax::shift_for(Value largest) {
  return select(kernel::equal(largest, -ops::infinity), like(largest, 0), largest);
}

Value OnlineSoftmax::usable(Value weight) const {
  if (undefined_ != ops::UndefinedRow::Zero) return weight;
  return select(kernel::equal(weight, weight), weight, like(weight, 0));
}

Value OnlineSoftmax::normalizer(Value total, Value keys) const {
  Value is_dropped = kernel::equal(keys, 0);
  if (undefined_ == ops::UndefinedRow::ZeroIfMasked) is_dropped = kernel::equal(total, 0);
  if (undefined_ == ops::UndefinedRow::Zero) is_dropped = !(total > 0);
  const Value reciprocal = like(total, 1) / total;
  return select(is_dropped, like(total, 0), reciprocal);
}

void OnlineSoftmax::for_each_round(kernel::Builder& builder, const std::function<Value()>& round) {
  const Value end = builder.integer(2);
  builder.loop_while_below(builder.integer(0), end,
                           [&](Value number) { return select(round(), number + 1, end); });
}

/// No normalizer is 1, since a total is 0 or at least `exp_scale`.
Value OnlineSoftmax::last_factor(Value normalizer, Value gain) {
  return select(kernel::equal(gain, 1), normalizer, like(gain, 1));
}

Value OnlineSoftmax::probed(Value probe, Value mixed) {
  return multiply_add(mixed, like(mixed, 0), probe);
}

Value OnlineSoftmax::has_overflowed(Value probe, Value normalizer) {
  return is_nan(probe) & (normalizer < 1);
}

}  // namespace plait
