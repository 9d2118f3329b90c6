#include "runtime/placement.h"

#include <map>
#include <utility>

#include "base/containers.h"
#include "base/terms.h"
#include "runtime/array.h"

namespace plait {
namespace {

/// About a microsecond of work, counted in bytes moved or in operations: the cost of a handover.
constexpr double smallest_piece = 16'000;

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

void place_temporaries(const Plan& plan, Placement& placement) {
  std::vector<int> remaining_uses(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const int buffer : joined(step.reads, step.writes)) ++remaining_uses[buffer];
  }
  const auto is_temporary = [&](int buffer) {
    return plan.buffers[buffer].role == PlanBuffer::Role::Temporary;
  };
  // An empty buffer gets a line too, because kernels may read its first element.
  const auto room = [&](int buffer) {
    return align_up(std::max<int64_t>(placement.bytes[buffer], 1));
  };
  RangeAllocator arena;
  for (const Step& step : plan.steps) {
    for (const int buffer : step.writes) {
      if (is_temporary(buffer)) placement.offsets[buffer] = arena.take(room(buffer));
    }
    for (const int buffer : joined(step.reads, step.writes)) {
      if (--remaining_uses[buffer] == 0 && is_temporary(buffer)) {
        arena.give_back(placement.offsets[buffer], room(buffer));
      }
    }
  }
  placement.temporary_bytes = arena.size();
}

}  // namespace

Placement::Work divide_work(const Step& step, const Placement& placement,
                            std::span<const int64_t> symbols) {
  const auto is_empty = [&](int buffer) { return placement.bytes[buffer] == 0; };
  if (std::ranges::all_of(step.writes, is_empty)) return {};
  const int64_t tasks = evaluate(step.launch.tasks, symbols);
  const double effort =
      bytes_touched(step, placement) +
      static_cast<double>(evaluate(step.launch.floating_point_operations, symbols));
  return {tasks, 1 + static_cast<int64_t>(static_cast<double>(tasks) * smallest_piece / effort)};
}

bool binds_symbols(const Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const Step& step) {
    return step.host && std::holds_alternative<BindStep>(*step.host);
  });
}

Placement place(const Plan& plan, std::span<const int64_t> symbols) {
  Placement placement;
  placement.bytes = map_each(plan.buffers, [&](const PlanBuffer& buffer) {
    return checked_byte_count(buffer.type.dtype, evaluate(buffer.type.shape, symbols));
  });
  placement.offsets.resize(plan.buffers.size());
  place_temporaries(plan, placement);
  for (const Step& step : plan.steps) {
    placement.work.push_back(divide_work(step, placement, symbols));
    if (placement.work.back().tasks == 0) continue;
    placement.scratch_bytes_per_thread = std::max(
        placement.scratch_bytes_per_thread, align_up(evaluate(step.launch.scratch_bytes, symbols)));
  }
  return placement;
}

double bytes_touched(const Step& step, const Placement& placement) {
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
