#pragma once

#include "backends/backend.h"
#include "backends/cpu/target.h"
#include "backends/work.h"
#include "kernel/evaluator.h"
#include "runtime/execution/plan.h"

// The loop nests that fused groups run in.

namespace plait::cpu {

struct ScheduledKernel {
  kernel::Kernel code;
  Launch launch;
};

ScheduledKernel schedule_rows(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_elementwise(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_stencil(const kernel::Request& request, const Target& target);
/// Whether a Rows group with this one reduction suits the schedule after it.
bool is_short_sum(const Group& group, const Node& reduction, const Target& target);
ScheduledKernel schedule_short_sums(const kernel::Request& request, const Target& target,
                                    const Node& sum);
ScheduledKernel schedule_contraction(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_packed_product(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_paged_attention(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_attention(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_attention_backward(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_scan(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_scatter(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_loop(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_tree_walk(const kernel::Request& request, const Target& target);
ScheduledKernel schedule_fourier(const kernel::Request& request, const Target& target);

/// What every schedule writes with.
class KernelWriter {
 public:
  KernelWriter(const kernel::Request& request, const Target& target);

  /// A pointer to room for `elements` in each thread's scratch memory.
  kernel::Value reserve_scratch(DType dtype, const Expr& elements);
  /// Makes a task of each position of `variables`, and runs `body` with them bound.
  void for_each_task(const Indices& variables, const kernel::IndexSpace::Body& body);
  /// A nest of scalar loops within a task, each of which polls for a cancellation now and then.
  void for_each_polling(const Indices& variables, const kernel::IndexSpace::Body& body);
  /// Writes two schedules, each with its own tasks. The first runs where `flag` is 1, not 0.
  void either(const Expr& flag, const kernel::IndexSpace::Body& first,
              const kernel::IndexSpace::Body& second);
  ScheduledKernel finish(const Expr& floating_point_operations);

 protected:
  const Target& target_;
  const Function& body_;
  const Expr threads_;
  kernel::Builder builder_;
  kernel::IndexSpace space_;
  kernel::Evaluator evaluator_;

 private:
  friend class AttentionWriter;

  Launch launch_;
};

/// `lanes`, or fewer if the extent is known to be short.
int fit_lanes(int lanes, const Expr& extent);

/// For each reduction of a Rows group, in order: the values that its sweep should keep in scratch
/// memory, because a later sweep needs them and they cost more to compute than to read back.
std::vector<Tensors> choose_kept_values(const Function& body, const Nodes& reductions);

/// The most results that a tile of a CheckedWinogradTransform has.
constexpr int checked_tile_limit = 16;

/// Tests the values that `evaluator` has for a checked transform at `places`, and from then on
/// supplies plain sums of products in place of those that may be spoiled. `scratch` has room for a
/// vector of each result of a tile.
void check_winograd_transform(kernel::IndexSpace& space, kernel::Evaluator& evaluator,
                              const Node& transform, const std::vector<Indices>& places,
                              kernel::Value scratch);

}  // namespace plait::cpu
