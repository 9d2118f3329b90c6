#include "backends/cpu/schedules.h"
#include "graph/rows.h"
#include "kernel/elements.h"

// A scan is a plain loop along its axis. A task is one such line, or where the lines lie side by
// side in memory, a strip of them that advances in vectors.

namespace plait::cpu {
namespace {

using namespace kernel;

constexpr int strip_width = 512;

class ScanWriter : KernelWriter {
 public:
  ScanWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        result_(body_.outputs[0]),
        scan_(*as<Scan>(result_)),
        at_(identity_indices(shape_of(result_))),
        // A float32 running total would stop growing at 2^24 times its terms.
        wide_(is_float(result_.dtype()) ? DType::Float64 : result_.dtype()) {}

  ScheduledKernel write() {
    const int last = joined({scan_.axis}, varying_axes(shape_of(result_))).back();
    if (last != scan_.axis && is_contiguous(last)) {
      write_strips(last);
    } else {
      write_lines();
    }
    return finish(is_float(result_.dtype()) ? element_count(shape_of(result_)) : 0);
  }

 private:
  int lanes_along(int axis) const {
    return fit_lanes(target_.lanes(DType::Float32), shape_of(result_)[axis]);
  }

  bool is_contiguous(int axis) {
    return std::ranges::all_of(evaluator_.reads(input_of(result_), at_), [&](const auto& read) {
      return !uses_index(read.offset, axis) ||
             space_.is_contiguous(read.offset, at_[axis], lanes_along(axis));
    });
  }

  /// Takes in the current element, stores the result, and returns the new total.
  Value advance(Value total) {
    const Value term = convert(evaluator_.element(input_of(result_), at_), wide_);
    const Value next = apply_map(scan_.op, {total, term}, wide_);
    evaluator_.store(0, at_, apply_map(MapOp::Cast, {next}, result_.dtype()));
    return next;
  }

  void write_lines() {
    Indices others = at_;
    others.erase(others.begin() + scan_.axis);
    for_each_task(others, [&] {
      const Value total = builder_.variable(builder_.constant(identity_of(scan_.op, wide_)));
      for_each_polling({at_[scan_.axis]},
                       [&] { builder_.write(total, advance(builder_.read(total))); });
    });
  }

  void write_strips(int across) {
    const Expr& width = shape_of(result_)[across];
    const Expr strip = space_.variable(ceil_divide(width, strip_width));
    const Value totals = reserve_scratch(memory_type(wide_), strip_width);
    const Expr slot = at_[across] - strip * strip_width;
    Indices others = at_;
    others[across] = strip;
    others.erase(others.begin() + scan_.axis);
    for_each_task(others, [&] {
      const Value begin = space_.value(strip * strip_width);
      const Value end = at_most(begin + strip_width, space_.value(width));
      const auto update_totals = [&](const std::function<Value()>& total) {
        space_.for_each_vector(at_[across], begin, end, lanes_along(across),
                               [&] { space_.store(totals, slot, to_memory(total(), wide_)); });
      };
      update_totals([&] { return builder_.constant(identity_of(scan_.op, wide_)); });
      for_each_polling({at_[scan_.axis]}, [&] {
        update_totals([&] {
          return advance(from_memory(space_.reload(memory_type(wide_), totals, slot), wide_));
        });
      });
    });
  }

  const Tensor& result_;
  const Scan& scan_;
  Indices at_;
  DType wide_;
};

}  // namespace

ScheduledKernel schedule_scan(const Request& request, const Target& target) {
  return ScanWriter(request, target).write();
}

}  // namespace plait::cpu
