#pragma once

#include "backends/gpu/kernel_stages.h"
#include "backends/work.h"
#include "kernel/evaluator.h"

namespace plait::gpu {

/// What every schedule writes a stage with.
class StageWriter {
 public:
  using Value = kernel::Value;
  using Body = kernel::IndexSpace::Body;

  StageWriter(const kernel::Request& request, const Target& gpu);

  Value thread() { return builder.pure(kernel::Opcode::Thread, {}); }
  Value block() { return builder.pure(kernel::Opcode::Block, {}); }
  Value scratch(const Expr& offset);
  /// The block's array of this number and type, which grows to the most that is asked of it.
  Value shared(int number, DType dtype, int64_t elements);

  /// Gives each of `count` items a thread, which runs `body` with the item's number.
  void for_each_item(const Expr& count, const std::function<void(Value)>& body);
  /// Makes a block for each position of `variables`, and binds them.
  void spread_over_blocks(const Indices& variables);
  /// Whether `position` is below `extent`, which it can only pass by rounding up to `multiple`.
  Value is_below(Value position, const Expr& extent, int64_t multiple);
  /// Does what IndexSpace::only_where does, but is free where the condition is known to hold.
  void only_where(Value condition, const Body& body);

  /// Adds the stage to `program`, to run where `flag` is 1.
  void finish(KernelStages& program, const Expr& flag = 1);

  const Target& target;
  kernel::Builder builder;
  kernel::IndexSpace space;
  kernel::Evaluator evaluator;

 private:
  std::map<std::pair<int, DType>, int> shared_numbers_;
  Stage stage_;
};

/// The threads of a block that work on one row together.
class Team {
 public:
  using Value = kernel::Value;
  using Combine = std::function<Value(Value, Value)>;

  /// `size` is a power of two. Unless its members are adjacent threads, adjacent teams are.
  Team(StageWriter& stage, int size, bool is_adjacent);

  int size() const { return size_; }
  int per_block() const { return block_threads / size_; }
  /// Which team of the block this thread is in, and its place there.
  Value number() const;
  Value member() const;

  /// Gives every member the combination of all members' values, for each of `values`, in a fixed
  /// order. All threads of the block must come here. It may overwrite shared array 0.
  kernel::Values combine(kernel::Values values, const Combine& operation) const;

 private:
  kernel::Values combine_in_memory(const kernel::Values& values, int stride, int partners,
                                   const Combine& operation) const;

  StageWriter& stage_;
  const int size_;
  const bool is_adjacent_;
};

}  // namespace plait::gpu
