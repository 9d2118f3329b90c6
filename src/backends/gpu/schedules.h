#pragma once

#include "backends/gpu/stage_writer.h"
#include "kernel/product_axes.h"

// How fused groups are spread over a GPU's threads. Where the best way depends on a symbolic size,
// a schedule writes a stage for each of a few buckets of sizes.

namespace plait::gpu {

KernelStages schedule_pointwise(const kernel::Request& request, const Target& target);
KernelStages schedule_rows(const kernel::Request& request, const Target& target);
KernelStages schedule_contraction(const kernel::Request& request, const Target& target);
/// Schedules a contraction with packed weights.
KernelStages schedule_gemv(const kernel::Request& request, const Target& target);
KernelStages schedule_attention(const kernel::Request& request, const Target& target);
KernelStages schedule_scan(const kernel::Request& request, const Target& target);
KernelStages schedule_sort(const kernel::Request& request, const Target& target);
KernelStages schedule_scatter(const kernel::Request& request, const Target& target);

/// How many lanes fill a thread's widest load with the group's largest elements, or 1 if its body
/// is too long to spell out so often.
int lanes_for(const Function& body);

/// A stable sort of some lines of entries, by their keys.
struct Ordering {
  using Value = kernel::Value;

  /// Where an entry ends up.
  struct Placed {
    Value line;
    Value place;
    Value key;
    /// Where it was.
    Value position;
  };

  Expr lines;
  Expr length;
  /// An unsigned type.
  DType key_type;
  std::function<Value(StageWriter&, Value line, Value position)> key;
  std::function<void(StageWriter&, const Placed&)> deliver;
};

void add_sorting_stages(const kernel::Request& request, const Target& target,
                        const Ordering& ordering, KernelStages& program);

/// What the stages that compute a contraction and its epilogue have in common.
class ProductWriter : public StageWriter {
 public:
  ProductWriter(const kernel::Request& request, const Target& gpu);

  Expr results() const { return element_count(node.types[0].shape); }
  /// Takes the sums at the bound row and column through the epilogue, and stores the results.
  void write_epilogue(Value sums);

  const Function& body;
  const Node& node;
  const Contract& form;
  const kernel::ProductAxes axes;
};

}  // namespace plait::gpu
