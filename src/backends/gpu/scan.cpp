#include "backends/gpu/schedules.h"
#include "graph/rows.h"
#include "kernel/elements.h"

// Running reductions. Where there are many lines side by side, or short ones, a thread walks along
// each. Otherwise a block takes a segment of a line, a chunk at a time, and starts from the totals
// of the segments before, which a first stage has found.

namespace plait::gpu {
namespace {

using namespace kernel;

constexpr int elements_per_thread = 4;
constexpr int chunk_elements = block_threads * elements_per_thread;

class ScanStage : public StageWriter {
 public:
  ScanStage(const Request& request, const Target& gpu)
      : StageWriter(request, gpu),
        result_(request.group.body.outputs[0]),
        scan_(*as<Scan>(result_)),
        at_(identity_indices(shape_of(result_))),
        lines_(at_),
        wide_(running_type(result_.dtype(), gpu)),
        identity_(builder.constant(identity_of(scan_.op, wide_))) {
    lines_.erase(lines_.begin() + scan_.axis);
  }

  /// A float32 running total would stop growing at 2^24 times its terms.
  static DType running_type(DType dtype, const Target& gpu) {
    return is_float(dtype) && gpu.has_float64 ? DType::Float64 : arithmetic_type(dtype);
  }

  void write_lines() {
    for_each_item(element_count(extents_of(lines_)), [&](Value line) {
      space.bind_all(lines_, line);
      const Value total = builder.variable(identity_);
      space.for_each({at_[scan_.axis]}, [&] {
        builder.write(total, combine(builder.read(total), term()));
        store(builder.read(total));
      });
    });
  }

  void write_totals(const Expr& segments, const Expr& offset) {
    const Value total = builder.variable(identity_);
    start_segment(segments);
    for_each_chunk([&](Value first) {
      builder.write(total, combine(builder.read(total), running_totals(first).back()));
    });
    const Value all = across_block(builder.read(total));
    builder.when(equal(thread(), 0),
                 [&] { builder.store({scratch(offset), block()}, to_memory(all, wide_)); });
  }

  void write_segments(const Expr& segments, const Expr& offset) {
    const Value segment = start_segment(segments);
    const Value carry = builder.variable(identity_);
    if (segments != 1) {
      const Value is_earlier = thread() < segment;
      const Value own = builder.reload({memory_type(wide_)},
                                       {scratch(offset), block() - segment + thread()}, is_earlier);
      builder.write(carry, across_block(select(is_earlier, from_memory(own, wide_), identity_)));
    }
    for_each_chunk([&](Value first) {
      const Values totals = running_totals(first);
      const auto [before, whole] = scan_block(totals.back());
      const Value start = combine(builder.read(carry), before);
      for (int n = 0; n < count(totals); ++n) {
        at_position(first + n, [&] { store(combine(start, totals[n])); });
      }
      builder.write(carry, combine(builder.read(carry), whole));
    });
  }

 private:
  Value combine(Value left, Value right) const { return apply_map(scan_.op, {left, right}, wide_); }
  Value term() { return convert(evaluator.element(input_of(result_), at_), wide_); }
  void store(Value total) {
    evaluator.store(0, at_, apply_map(MapOp::Cast, {total}, result_.dtype()));
  }

  Value across_block(Value own) {
    return Team(*this, block_threads, /*is_adjacent=*/true)
        .combine({own}, std::bind_front(&ScanStage::combine, this))[0];
  }

  Value start_segment(const Expr& segments) {
    const Expr& length = shape_of(result_)[scan_.axis];
    const Expr segment = space.variable(segments);
    const Expr span = ceil_divide(length, segments * chunk_elements) * chunk_elements;
    spread_over_blocks(joined(lines_, {segment}));
    begin_ = space.value(segment * span);
    end_ = at_most(begin_ + space.value(span), space.value(length));
    return space.value(segment);
  }

  /// `body` gets the first of this thread's positions.
  void for_each_chunk(const std::function<void(Value)>& body) {
    builder.loop(begin_, end_, chunk_elements,
                 [&](Value chunk) { body(chunk + thread() * elements_per_thread); });
  }

  void at_position(Value position, const Body& body) {
    space.bind(at_[scan_.axis], position);
    only_where(position < end_, body);
  }

  Values running_totals(Value first) {
    Values totals;
    for (int n = 0; n < elements_per_thread; ++n) {
      Value next;
      at_position(first + n, [&] { next = select(first + n < end_, term(), identity_); });
      totals.push_back(n == 0 ? next : combine(totals.back(), next));
    }
    return totals;
  }

  /// The combination of the values of the threads before this one, and that of all.
  std::pair<Value, Value> scan_block(Value own) {
    const Value slots = shared(0, memory_type(wide_), block_threads);
    const auto publish = [&](Value value) {
      builder.barrier();
      builder.store({slots, thread()}, to_memory(value, wide_));
      builder.barrier();
    };
    const auto of_thread = [&](Value other) {
      const Value stored = builder.reload({memory_type(wide_)}, {slots, at_least(other, 0)});
      return select(other >= 0, from_memory(stored, wide_), identity_);
    };
    const Value total = builder.variable(own);
    publish(own);
    builder.loop_while_below(builder.integer(1), builder.integer(block_threads), [&](Value gap) {
      builder.write(total, combine(of_thread(thread() - gap), builder.read(total)));
      publish(builder.read(total));
      return gap * 2;
    });
    return {of_thread(thread() - 1), of_thread(builder.integer(block_threads - 1))};
  }

  const Tensor& result_;
  const Scan& scan_;
  const Indices at_;
  Indices lines_;
  const DType wide_;
  const Value identity_;
  /// The bounds of this block's segment.
  Value begin_;
  Value end_;
};

}  // namespace

KernelStages schedule_scan(const Request& request, const Target& target) {
  constexpr int longest_short_line = 64;
  const Tensor& result = request.group.body.outputs[0];
  const int axis = as<Scan>(result)->axis;
  const Shape& shape = shape_of(result);
  const Expr beside = element_count(part(shape, axis + 1, count(shape)));
  const Expr lines = element_count(part(shape, 0, axis)) * beside;
  const Expr are_few = beside == 1 ? 1 : flag_of(target.busy_blocks * warp_threads - lines);
  const Expr by_blocks = minimum(flag_of(shape[axis] - longest_short_line), are_few);
  KernelStages program{.floating_point_operations =
                           is_float(result.dtype()) ? element_count(shape) : 0};
  const auto add_stage = [&](const Expr& flag, const std::function<void(ScanStage&)>& write) {
    if (flag == 0) return;
    ScanStage stage(request, target);
    write(stage);
    stage.finish(program, flag);
  };
  add_stage(1 - by_blocks, &ScanStage::write_lines);
  // A block reads the totals of all segments at once.
  const Expr wanted =
      ceil_divide(std::min(2 * target.busy_blocks, block_threads), maximum(lines, 1));
  const Expr segments = maximum(minimum(ceil_divide(shape[axis], chunk_elements), wanted), 1);
  const Expr are_several = by_blocks * flag_of(segments - 1);
  const Expr offset = program.reserve_scratch(ScanStage::running_type(result.dtype(), target),
                                              are_several * lines * segments);
  add_stage(are_several, [&](ScanStage& stage) { stage.write_totals(segments, offset); });
  add_stage(by_blocks, [&](ScanStage& stage) { stage.write_segments(segments, offset); });
  return program;
}

}  // namespace plait::gpu
