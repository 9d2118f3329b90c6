#include "backends/cpu/schedules.h"
#include "graph/rows.h"

// The rows schedule for one sum over short, contiguous rows. Adding up the lanes of each row would
// cost as much as the row itself, so a task sweeps as many rows as a vector has lanes, and their
// totals come out as one vector.

namespace plait::cpu {
namespace {

using namespace kernel;

class ShortSumsWriter : KernelWriter {
 public:
  ShortSumsWriter(const Request& request, const Target& target, const Node& sum)
      : KernelWriter(request, target),
        rows_{shape_of(body_.outputs[0]), request.group.row_axes},
        sum_(sum),
        lanes_(target.lanes(DType::Float32)) {}

  ScheduledKernel write() {
    Indices variables = rows_.row_variables();
    const Expr row = variables.back();
    variables.back() = space_.variable(ceil_divide(row.atom()->left, lanes_));
    for_each_task(variables, [&] {
      const Value first = space_.value(variables.back() * lanes_);
      evaluator_.supply(sum_.result(), sum_each(sweep(row, first)));
      space_.for_one_vector(row, first, lanes_,
                            [&] { evaluator_.store_results(identity_indices(rows_.shape)); });
    });
    return finish(operation_count(body_));
  }

 private:
  /// A vector of partial sums for each row from `first` on. The last row stands in for any past it.
  Values sweep(const Expr& row, Value first) {
    const Value zero = builder_.splat(0, {DType::Float32, lanes_});
    const Value last = space_.value(row.atom()->left - 1);
    const Values sums = map_each(sequence(0, lanes_), [&](int) { return builder_.variable(zero); });
    space_.for_each_vector(rows_.sweep_variables(sum_)[0], lanes_, [&] {
      for (int n = 0; n < lanes_; ++n) {
        space_.bind(row, at_most(first + n, last));
        const Value term = evaluator_.element(sum_.inputs[0], rows_.sweep_indices(sum_));
        builder_.write(sums[n], builder_.read(sums[n]) + space_.masked(term, zero));
      }
    });
    return map_each(sums, [&](Value sum) { return builder_.read(sum); });
  }

  const RowSpace rows_;
  const Node& sum_;
  const int lanes_;
};

}  // namespace

bool is_short_sum(const Group& group, const Node& reduction, const Target& target) {
  constexpr int64_t longest_row = 256;
  // The terms are spelled out once for each lane.
  constexpr int size_limit = 16;
  const Reduce& reduce = *reduction.as<Reduce>();
  const Tensor& terms = reduction.inputs[0];
  const RowSpace rows{shape_of(group.body.outputs[0]), group.row_axes};
  if (reduce.op != MapOp::Add || terms.dtype() != DType::Float32 || rows.row_axes.empty() ||
      !rows.inner_variables().empty() ||
      reduce.axes != std::vector{varying_axes(shape_of(terms)).back()}) {
    return false;
  }
  return shape_of(terms)[reduce.axes[0]].bounds().high <= longest_row &&
         rows.shape[rows.row_axes.back()].bounds().high >= target.lanes(DType::Float32) &&
         count(topological_order({terms})) <= size_limit;
}

ScheduledKernel schedule_short_sums(const Request& request, const Target& target, const Node& sum) {
  return ShortSumsWriter(request, target, sum).write();
}

}  // namespace plait::cpu
