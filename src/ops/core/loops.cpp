#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait::ops {

Tensors repeat_rounds(const Expr& rounds, const Tensors& initial, const Round& round) {
  const Tensors carried = joined({size_value(0)}, initial);
  const Staged step = stage(placeholders_like(carried), [&](const Tensors& before) {
    Tensors after = joined({before[0] + 1}, round(before[0], part(before, 1, count(before))));
    for (int n = 1; n < count(before); ++n) {
      after[n] = in_type_of(after[n], before[n], "the state of a loop");
    }
    return after;
  });
  if (step.effect_count > 0) throw UnsupportedError("a size inside this loop depends on data");
  const Tensors operands = joined(carried, step.captured);
  const Function always = trace(map_each(operands, type_of), [](const Tensors&) -> Tensors {
    return {constant(Scalar::from_integer(1, DType::Bool))};
  });
  const Tensors results = repeat_while({always, step.function, count(carried), rounds}, operands);
  return part(results, 1, count(results));
}

}  // namespace plait::ops
