#pragma once

#include "backends/gpu/stage_writer.h"

namespace plait::gpu {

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

}  // namespace plait::gpu
