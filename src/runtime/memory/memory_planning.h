#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "runtime/execution/plan.h"
#include "runtime/execution/row_tiles.h"
#include "runtime/memory/array.h"

namespace plait {

/// A plan's sizes worked out for particular values of its symbols.
struct Placement {
  struct Work {
    int64_t tasks = 0;
    /// The fewest tasks that are worth handing to another thread.
    int64_t grain = 1;
    double floating_point_operations = 0;
    /// How many tasks may run between two polls for a cancellation. 0 if the launch is too short to
    /// need any.
    int64_t tasks_per_poll = 0;
  };

  struct Launching {
    int step = 0;
    Work work = {};
    std::optional<RowTileLaunch> tile = std::nullopt;
  };

  /// An arena holds the temporaries, and then scratch for each of the host's threads or for one
  /// device.
  int64_t arena_bytes(int threads, bool is_on_device) const;

  /// Each buffer has a size and an offset. The offset of a temporary is into the arena, and that of
  /// a sub-buffer into its outermost parent.
  std::vector<int64_t> bytes;
  std::vector<int64_t> offsets;
  /// A step is launched once, or if it is tiled, once for each row tile.
  std::vector<Launching> launches;
  int64_t temporary_bytes = 0;
  int64_t scratch_bytes_per_thread = 0;
};

/// Hands out ranges of an arena that grows as needed.
class RangeAllocator {
 public:
  int64_t take(int64_t bytes);
  void give_back(int64_t offset, int64_t bytes);
  int64_t size() const { return size_; }
  /// Where the last range that is in use ends.
  int64_t live_end() const;

 private:
  void merge_with_next(std::map<int64_t, int64_t>::iterator range);

  /// The lengths of the free ranges, by offset.
  std::map<int64_t, int64_t> free_;
  int64_t size_ = 0;
};

/// Memory planning: lays out a plan's temporaries in one arena, where those that are not live at
/// the same time share memory.
///
/// The steps that bind a symbol divide a plan into segments, and each is planned once the symbols
/// before it are known. A segment places the buffers that it is the first to use around those that
/// are still live. Its placement is kept for as long as calls reach it with the same symbols.
class MemoryPlanner {
 public:
  explicit MemoryPlanner(const Plan& plan);

  int segment_count() const { return static_cast<int>(segments_.size()); }
  /// Makes the placement valid up to the end of a segment. A call enters them all, in order. Gives
  /// how many bytes at the start of the arena hold the values that earlier segments pass on.
  int64_t enter_segment(int number, const Sizes& symbols);
  const Placement& placement() const { return placement_; }

 private:
  struct Segment {
    int first_step = 0;
    int end_step = 0;
    /// The buffers whose sizes this segment is the first to need.
    std::vector<int> buffers = {};
    /// What the segment was last planned for. The members below are the state that it ended in.
    std::optional<Sizes> symbols = std::nullopt;
    RangeAllocator ranges = {};
    int launches = 0;
    int64_t scratch_bytes_per_thread = 0;
  };

  void find_lifetimes();
  void list_launches(Segment& segment, Sizes symbols);
  void place_buffers(Segment& segment, const Sizes& symbols);

  const Plan& plan_;
  std::vector<Segment> segments_;
  /// For each step, the temporaries that it is the first to use, and those that it is the last to.
  std::vector<std::vector<int>> first_uses_;
  std::vector<std::vector<int>> last_uses_;
  Placement placement_;
};

/// Plans all segments, so the symbols must include those that the plan binds. A KV cache whose
/// capacity is not among them has none to spare.
Placement place(const Plan& plan, Sizes symbols, int threads);

bool binds_a_symbol(const Step& step);

/// Gives a symbol its value. Any that this adds before it is negative, so that using it fails.
void set_symbol(Sizes& symbols, int symbol, int64_t value);

/// The buffer itself, or the outermost parent of a sub-buffer.
int owner_of(const Plan& plan, int buffer);

/// The size of everything that a step reads and writes.
double bytes_touched(const Step& step, const Placement& placement);

// The arrays of a plan's KvCaches. Along its axis, such an array may be longer than its value,
// which is then its first part.

/// The sizes of the value of a cache's output.
Sizes present_sizes(const Plan& plan, const KvCache& cache, const Sizes& symbols);

/// Gives each cache an output, unless it has one, and puts the input's value there, unless it lies
/// there already. Returns the symbols, with the capacities.
Sizes open_kv_caches(const Plan& plan, std::span<const Array> inputs, std::span<Array> outputs,
                     Sizes symbols, int threads);

}  // namespace plait
