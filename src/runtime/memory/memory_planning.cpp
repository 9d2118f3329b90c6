#include "runtime/memory/memory_planning.h"

#include <map>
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

/// Hands out ranges of an arena that grows as needed.
class RangeAllocator {
 public:
  int64_t take(int64_t bytes) {
    for (const auto& range : free_) {
      // A copy, because the range is erased below.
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

  void give_back(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    const auto range = free_.emplace(offset, bytes).first;
    merge_with_next(range);
    if (range != free_.begin()) merge_with_next(std::prev(range));
  }

  int64_t size() const { return size_; }

 private:
  void merge_with_next(std::map<int64_t, int64_t>::iterator range) {
    const auto next = std::next(range);
    if (next == free_.end() || range->first + range->second != next->first) return;
    range->second += next->second;
    free_.erase(next);
  }

  /// Lengths by offset.
  std::map<int64_t, int64_t> free_;
  int64_t size_ = 0;
};

/// The buffers that each step needs. Tiled steps take turns, so the first needs those of all.
std::vector<std::vector<int>> buffers_by_step(const Plan& plan) {
  auto needed = map_each(plan.steps, [&](const Step& step) {
    return map_each(joined(step.reads, step.writes),
                    [&](int buffer) { return owner_of(plan, buffer); });
  });
  for (const TiledSteps& steps : plan.tiled) {
    std::vector<int>& all = needed[steps.first_step];
    for (int n = 1; n <= count(steps.reaches); ++n) {
      all = joined(all, std::exchange(needed[steps.first_step + n], {}));
    }
  }
  return needed;
}

void place_temporaries(const Plan& plan, Placement& placement) {
  std::vector<std::vector<int>> needed = buffers_by_step(plan);
  std::vector<int> remaining_uses(plan.buffers.size());
  for (std::vector<int>& buffers : needed) {
    std::erase_if(buffers, [&](int buffer) {
      return plan.buffers[buffer].role != PlanBuffer::Role::Temporary;
    });
    for (const int buffer : buffers) ++remaining_uses[buffer];
  }
  // An empty buffer gets a line too, because kernels may read its first element.
  const auto room = [&](int buffer) {
    return align_up(std::max<int64_t>(placement.bytes[buffer], 1));
  };
  RangeAllocator arena;
  std::vector<bool> is_placed(plan.buffers.size());
  for (const std::vector<int>& buffers : needed) {
    for (const int buffer : buffers) {
      if (!is_placed[buffer]) placement.offsets[buffer] = arena.take(room(buffer));
      is_placed[buffer] = true;
    }
    for (const int buffer : buffers) {
      if (--remaining_uses[buffer] == 0) arena.give_back(placement.offsets[buffer], room(buffer));
    }
  }
  placement.temporary_bytes = arena.size();
}

/// An empty window stays at the start, where there is a first element to read.
void place_sub_buffers(const Plan& plan, Placement& placement, const Sizes& symbols) {
  for (int buffer = 0; buffer < count(plan.buffers); ++buffer) {
    const PlanBuffer* window = &plan.buffers[buffer];
    for (; window->parent && placement.bytes[buffer] > 0; window = &plan.buffers[*window->parent]) {
      placement.offsets[buffer] +=
          evaluate(window->start, symbols) * byte_width(window->type.dtype);
    }
  }
}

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

void list_launches(const Plan& plan, Placement& placement, Sizes symbols) {
  auto tiled = plan.tiled.begin();
  for (int step = 0; step < count(plan.steps); ++step) {
    if (tiled == plan.tiled.end() || tiled->first_step != step) {
      placement.launches.push_back({step});
      continue;
    }
    add_row_tiles(plan, *tiled, placement, symbols);
    step += count(tiled++->reaches);
  }
  for (auto& [step, work, tile] : placement.launches) {
    if (tile) tile->bind(plan, symbols);
    work = divide_work(plan.steps[step], placement, symbols);
    if (work.tasks == 0) continue;
    const int64_t scratch = align_up(evaluate(plan.steps[step].launch.scratch_bytes, symbols));
    placement.scratch_bytes_per_thread = std::max(placement.scratch_bytes_per_thread, scratch);
  }
}

}  // namespace

int64_t Placement::arena_bytes(int threads, bool is_on_device) const {
  return checked_add(temporary_bytes,
                     checked_multiply(scratch_bytes_per_thread, is_on_device ? 1 : threads));
}

Placement::Work divide_work(const Step& step, const Placement& placement,
                            std::span<const int64_t> symbols) {
  const auto is_empty = [&](int buffer) { return placement.bytes[buffer] == 0; };
  if (step.host || std::ranges::all_of(step.writes, is_empty)) return {};
  const int64_t tasks = evaluate(step.launch.tasks, symbols);
  const auto operations =
      static_cast<double>(evaluate(step.launch.floating_point_operations, symbols));
  const double effort = bytes_touched(step, placement) + operations;
  const double tasks_per_effort = static_cast<double>(tasks) / effort;
  const double per_poll = std::min(tasks_per_effort * effort_per_poll, most_tasks_per_poll);
  return {tasks, 1 + static_cast<int64_t>(static_cast<double>(tasks) * smallest_piece / effort),
          operations,
          per_poll < static_cast<double>(tasks) ? 1 + static_cast<int64_t>(per_poll) : 0};
}

void bind_threads(const Plan& plan, Sizes& symbols, int threads) {
  // No size is negative, so using one that is not yet bound fails.
  symbols.resize(std::max(count(symbols), plan.thread_symbol + 1), -1);
  symbols[plan.thread_symbol] = threads;
}

int owner_of(const Plan& plan, int buffer) {
  while (const std::optional<int> parent = plan.buffers[buffer].parent) buffer = *parent;
  return buffer;
}

bool binds_symbols(const Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const Step& step) {
    return step.host && std::holds_alternative<BindStep>(*step.host);
  });
}

Placement place(const Plan& plan, Sizes symbols, int threads) {
  for (const KvCache& cache : plan.caches) {
    if (cache.capacity_symbol < count(symbols)) continue;
    const Expr& length = plan.output_types[cache.output].shape[cache.axis];
    symbols.resize(cache.capacity_symbol + 1, evaluate(length, symbols));
  }
  bind_threads(plan, symbols, threads);
  Placement placement;
  placement.bytes = map_each(plan.buffers, [&](const PlanBuffer& buffer) {
    return checked_byte_count(buffer.type.dtype, evaluate(buffer.type.shape, symbols));
  });
  placement.offsets.resize(plan.buffers.size());
  list_launches(plan, placement, symbols);
  place_temporaries(plan, placement);
  place_sub_buffers(plan, placement, symbols);
  return placement;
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
