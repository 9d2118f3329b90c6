#include "runtime/memory/memory_planning.h"

#include <utility>

#include "base/containers.h"
#include "base/terms.h"
#include "runtime/memory/array.h"

namespace plait {
namespace {

/// About a microsecond of work, counted in bytes moved or in operations: the cost of a handover.
constexpr double smallest_piece = 16'000;

/// The work between two polls for a cancellation. It takes about 50 microseconds in a matrix
/// product, and some tens of milliseconds where each operation is a call of libm.
constexpr double effort_per_poll = 4'000'000;
/// Arithmetic on integers does not count as effort, so the number of tasks has a limit too.
constexpr double most_tasks_per_poll = 1024;
/// A long task polls by itself, once it has run for a while.
constexpr int64_t long_tasks_per_poll = 16;

/// The values between tiled steps shrink to their largest tile.
void add_row_tiles(const Plan& plan, const TiledSteps& steps, Placement& placement,
                   const Sizes& symbols) {
  const std::vector<RowTileLaunch> tiles =
      divide_into_row_tiles(plan, steps, placement.bytes, symbols);
  const int last = steps.first_step + count(steps.reaches);
  for (int step = steps.first_step; step < last; ++step)
    placement.bytes[plan.steps[step].writes[0]] = 0;
  for (const RowTileLaunch& tile : tiles) {
    placement.launches.push_back({tile.step, {}, tile});
    if (tile.step == last) continue;
    const int buffer = plan.steps[tile.step].writes[0];
    const TensorType& type = plan.buffers[buffer].type;
    const int64_t bytes = tile.rows * evaluate(type.shape.back(), symbols) * byte_width(type.dtype);
    placement.bytes[buffer] = std::max(placement.bytes[buffer], bytes);
  }
}

Placement::Work divide_work(const Step& step, const Placement& placement, const Sizes& symbols) {
  const auto is_empty = [&](int buffer) { return placement.bytes[buffer] == 0; };
  if (step.host || std::ranges::all_of(step.writes, is_empty)) return {};
  const int64_t tasks = evaluate(step.launch.tasks, symbols);
  const auto operations =
      static_cast<double>(evaluate(step.launch.floating_point_operations, symbols));
  if (step.launch.has_long_tasks) return {tasks, 1, operations, long_tasks_per_poll};
  const double effort = bytes_touched(step, placement) + operations;
  const double tasks_per_effort = static_cast<double>(tasks) / effort;
  const double per_poll = std::min(tasks_per_effort * effort_per_poll, most_tasks_per_poll);
  return {tasks, 1 + static_cast<int64_t>(static_cast<double>(tasks) * smallest_piece / effort),
          operations,
          per_poll < static_cast<double>(tasks) ? 1 + static_cast<int64_t>(per_poll) : 0};
}

}  // namespace

int64_t Placement::arena_bytes(int threads, bool is_on_device) const {
  return checked_add(temporary_bytes,
                     checked_multiply(scratch_bytes_per_thread, is_on_device ? 1 : threads));
}

int64_t RangeAllocator::take(int64_t bytes) {
  for (const auto& range : free_) {
    // This is a copy, because the range is erased below.
    const auto [offset, length] = range;
    const bool can_grow = offset + length == size_;
    if (length < bytes && !can_grow) continue;
    free_.erase(offset);
    if (length > bytes) free_[offset + bytes] = length - bytes;
    size_ = std::max(size_, checked_add(offset, bytes));
    return offset;
  }
  return std::exchange(size_, checked_add(size_, bytes));
}

void RangeAllocator::give_back(int64_t offset, int64_t bytes) {
  const auto range = free_.emplace(offset, bytes).first;
  merge_with_next(range);
  if (range != free_.begin()) merge_with_next(std::prev(range));
}

int64_t RangeAllocator::live_end() const {
  if (free_.empty()) return size_;
  const auto [offset, length] = *free_.rbegin();
  return offset + length == size_ ? offset : size_;
}

void RangeAllocator::merge_with_next(std::map<int64_t, int64_t>::iterator range) {
  const auto next = std::next(range);
  if (next == free_.end() || range->first + range->second != next->first) return;
  range->second += next->second;
  free_.erase(next);
}

MemoryPlanner::MemoryPlanner(const Plan& plan)
    : plan_(plan), segments_(1), first_uses_(plan.steps.size()), last_uses_(plan.steps.size()) {
  placement_.bytes.resize(plan.buffers.size());
  placement_.offsets.resize(plan.buffers.size());
  std::vector<bool> is_listed(plan.buffers.size());
  const auto list = [&](int buffer) {
    if (!is_listed[buffer]) segments_.back().buffers.push_back(buffer);
    is_listed[buffer] = true;
  };
  for (int buffer = 0; buffer < count(plan.buffers); ++buffer) {
    if (plan.buffers[buffer].role == PlanBuffer::Role::Input) list(buffer);
  }
  for (const Step& step : plan.steps) {
    for (const int buffer : joined(step.reads, step.writes)) {
      list(buffer);
      list(owner_of(plan, buffer));
    }
    const int end = ++segments_.back().end_step;
    if (binds_a_symbol(step)) segments_.push_back({end, end});
  }
  find_lifetimes();
}

void MemoryPlanner::find_lifetimes() {
  // Tiled steps take turns, so the buffers of all of them are live during the first.
  std::vector<int> leaders = sequence(0, count(plan_.steps));
  for (const TiledSteps& steps : plan_.tiled) {
    std::fill_n(leaders.begin() + steps.first_step, count(steps.reaches) + 1, steps.first_step);
  }
  std::vector<int> last_steps(plan_.buffers.size(), -1);
  for (int step = 0; step < count(plan_.steps); ++step) {
    for (const int used : joined(plan_.steps[step].reads, plan_.steps[step].writes)) {
      const int buffer = owner_of(plan_, used);
      if (plan_.buffers[buffer].role != PlanBuffer::Role::Temporary) continue;
      if (std::exchange(last_steps[buffer], leaders[step]) < 0) {
        first_uses_[leaders[step]].push_back(buffer);
      }
    }
  }
  for (int buffer = 0; buffer < count(last_steps); ++buffer) {
    if (last_steps[buffer] >= 0) last_uses_[last_steps[buffer]].push_back(buffer);
  }
}

int64_t MemoryPlanner::enter_segment(int number, const Sizes& symbols) {
  static const Segment start;
  const Segment& previous = number == 0 ? start : segments_[number - 1];
  Segment& segment = segments_[number];
  if (segment.symbols != symbols) {
    if (number + 1 < segment_count()) segments_[number + 1].symbols.reset();
    for (const int buffer : segment.buffers) {
      const TensorType& type = plan_.buffers[buffer].type;
      placement_.bytes[buffer] = checked_byte_count(type.dtype, evaluate(type.shape, symbols));
    }
    placement_.launches.resize(previous.launches);
    list_launches(segment, symbols);
    segment.ranges = previous.ranges;
    place_buffers(segment, symbols);
    segment.symbols = symbols;
  }
  placement_.temporary_bytes = segment.ranges.size();
  placement_.scratch_bytes_per_thread = segment.scratch_bytes_per_thread;
  return previous.ranges.live_end();
}

void MemoryPlanner::list_launches(Segment& segment, Sizes symbols) {
  const int first_launch = count(placement_.launches);
  auto tiled =
      std::ranges::lower_bound(plan_.tiled, segment.first_step, {}, &TiledSteps::first_step);
  for (int step = segment.first_step; step < segment.end_step; ++step) {
    if (tiled == plan_.tiled.end() || tiled->first_step != step) {
      placement_.launches.push_back({step});
      continue;
    }
    add_row_tiles(plan_, *tiled, placement_, symbols);
    step += count(tiled++->reaches);
  }
  segment.launches = count(placement_.launches);
  segment.scratch_bytes_per_thread = 0;
  for (auto& [step, work, tile] : std::span(placement_.launches).subspan(first_launch)) {
    if (tile) tile->bind(plan_, symbols);
    work = divide_work(plan_.steps[step], placement_, symbols);
    if (work.tasks == 0) continue;
    const int64_t scratch = align_up(evaluate(plan_.steps[step].launch.scratch_bytes, symbols));
    segment.scratch_bytes_per_thread = std::max(segment.scratch_bytes_per_thread, scratch);
  }
}

void MemoryPlanner::place_buffers(Segment& segment, const Sizes& symbols) {
  // Kernels may read the first element of an empty buffer. So an empty sub-buffer stays at the
  // start of its parent, and an empty temporary gets a cache line.
  for (const int buffer : segment.buffers) {
    int64_t& offset = placement_.offsets[buffer] = 0;
    const PlanBuffer* piece = &plan_.buffers[buffer];
    for (; piece->parent && placement_.bytes[buffer] > 0; piece = &plan_.buffers[*piece->parent]) {
      offset += evaluate(piece->start, symbols) * byte_width(piece->type.dtype);
    }
  }
  const auto extent = [&](int buffer) {
    return align_up(std::max<int64_t>(placement_.bytes[buffer], 1));
  };
  for (int step = segment.first_step; step < segment.end_step; ++step) {
    for (const int buffer : first_uses_[step]) {
      placement_.offsets[buffer] = segment.ranges.take(extent(buffer));
    }
    for (const int buffer : last_uses_[step]) {
      segment.ranges.give_back(placement_.offsets[buffer], extent(buffer));
    }
  }
}

Placement place(const Plan& plan, Sizes symbols, int threads) {
  for (const KvCache& cache : plan.caches) {
    if (cache.capacity_symbol < count(symbols)) continue;
    const Expr& length = plan.output_types[cache.output].shape[cache.axis];
    symbols.resize(cache.capacity_symbol + 1, evaluate(length, symbols));
  }
  set_symbol(symbols, plan.thread_symbol, threads);
  MemoryPlanner planner(plan);
  for (int number = 0; number < planner.segment_count(); ++number) {
    planner.enter_segment(number, symbols);
  }
  return planner.placement();
}

bool binds_a_symbol(const Step& step) {
  return step.host && std::holds_alternative<BindStep>(*step.host);
}

void set_symbol(Sizes& symbols, int symbol, int64_t value) {
  symbols.resize(std::max(count(symbols), symbol + 1), -1);
  symbols[symbol] = value;
}

int owner_of(const Plan& plan, int buffer) {
  while (const std::optional<int> parent = plan.buffers[buffer].parent) buffer = *parent;
  return buffer;
}

double bytes_touched(const Step& step, const Placement& placement) {
  if (step.host && std::holds_alternative<InPlaceConcatStep>(*step.host)) return 0;
  double written = 0;
  for (const int buffer : step.writes) written += static_cast<double>(placement.bytes[buffer]);
  double read = 0;
  for (const int buffer : step.reads) {
    const auto bytes = static_cast<double>(placement.bytes[buffer]);
    // A lookup reads about as much of its table as it writes.
    read += step.checks.empty() ? bytes : std::min(bytes, written);
  }
  return read + written;
}

}  // namespace plait
