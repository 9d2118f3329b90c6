#include "backends/cpu/schedules.h"
#include "kernel/elements.h"

// A scan is a plain loop along its axis, with a task for each position on the others.

namespace plait::cpu {
namespace {

using namespace kernel;

class ScanWriter : KernelWriter {
 public:
  ScanWriter(const Request& request, const Target& target) : KernelWriter(request, target) {}

  ScheduledKernel write() {
    const Tensor& result = body_.outputs[0];
    const Scan& scan = *as<Scan>(result);
    const Indices at = identity_indices(shape_of(result));
    // A float32 running total would stop growing at 2^24 times its terms.
    const DType wide = is_float(result.dtype()) ? DType::Float64 : result.dtype();
    Indices others = at;
    others.erase(others.begin() + scan.axis);
    for_each_task(others, [&] {
      const Value running = builder_.variable(builder_.constant(identity_of(scan.op, wide)));
      space_.for_each({at[scan.axis]}, [&] {
        const Value term = evaluator_.element(input_of(result), at);
        const Value total = apply_map(scan.op, {builder_.read(running), convert(term, wide)}, wide);
        builder_.write(running, total);
        evaluator_.supply(result, apply_map(MapOp::Cast, {total}, result.dtype()));
        evaluator_.store_result(0, at);
      });
    });
    return finish(is_float(result.dtype()) ? element_count(shape_of(result)) : 0);
  }
};

}  // namespace

ScheduledKernel schedule_scan(const Request& request, const Target& target) {
  return ScanWriter(request, target).write();
}

}  // namespace plait::cpu
