#pragma once

#include "backends/cpu/target.h"
#include "graph/control_flow.h"

// A loop of small work is one kernel, with all the branches and loops inside it. Each element of a
// small tensor is then a register, or a SIMD register with one lane for each position of a batch.
// A large tensor is a table in memory, which the loop may only look up and write parts of.

namespace plait::cpu {

/// How the kernel holds a tensor.
enum class Holding : uint8_t {
  Registers,
  Table,
  /// Each element is computed where it is read. That serves for what comes from outside the loop,
  /// and for a large view of registers.
  OnDemand,
};

/// A loop with all that is nested in it. No two of its functions share an input.
class LoopNest {
 public:
  explicit LoopNest(const Node& loop);

  /// Has `axis` of the loop's result number `result` run along the batch, and with it whatever that
  /// result depends on. Gives false if the positions along it are not independent.
  bool batch_along(int result, int axis);
  bool has_axis_for(int result) const { return axes_.contains(loop_.result(result)); }
  /// Whether a kernel may decide for each vector what the graph decides for the whole batch.
  bool may_decide_for_each_vector() const;

  const Node& loop() const { return loop_; }
  /// The number of positions, which is 1 without a batch.
  const Expr& batch() const { return batch_; }
  int batch_axis(const Tensor& tensor) const;
  /// The shape of one position's part of a tensor, with size 1 for the batch axis.
  Shape own_shape(const Tensor& tensor) const;
  /// The batch axis of a scatter's updates, and their `own_shape`. They may come from outside.
  std::pair<int, Shape> own_updates(const Node& scatter) const;
  bool is_small(const Tensor& tensor) const { return is_small(own_shape(tensor)); }
  static bool is_small(const Shape& shape);
  Holding holding(const Tensor& tensor) const;

  /// The operands whose tables a node overwrites.
  Tensors overwritten_by(const Node& node) const;
  /// The nodes of a nested function, in an order in which each table is read before it is
  /// overwritten. Gives nothing if there is no such order.
  std::optional<Nodes> order_of(const Function& function) const;

 private:
  struct Parameter {
    const Node* owner;
    int position;
  };

  void survey(const Node& node);
  bool demand(const Tensor& tensor, int axis);
  bool pass_on(const Tensor& tensor, int axis);
  bool pass_through(const Tensor& source, const Indices& indices, int axis);
  bool pass_to_nested(const Node& node, int result, int axis);
  bool pass_to_decision(const Node& node, Tensor decision);

  const Node& loop_;
  Expr batch_ = 1;
  TensorMap<Parameter> parameters_;
  /// What no round changes, with the length of the longest chain of nodes that computes it.
  TensorMap<int> outside_;
  TensorMap<int> axes_;
  Tensors waiting_;
  /// The branches and loops that go on as long as any position needs it.
  std::unordered_set<const Node*> loosely_decided_;
};

/// A rough account of a loop, in which an operation is one cheap instruction.
struct LoopCost {
  /// The operations in the kernel's code.
  double size = 0;
  /// The time that one position takes in the kernel.
  double time = 0;
  /// The time that the whole batch takes if the runtime launches kernels in each round instead.
  double dispatched_time = 0;
  /// The part of `time` that one round takes.
  double round_time = 0;
  bool is_unrolled = false;
};

/// Gives nothing if no kernel can run the loop.
std::optional<LoopCost> estimate_cost(const LoopNest& nest);

/// Whether the kernel has the code of each round of `loop`, which is a part of `nest`.
bool is_unrolled(const LoopNest& nest, const Node& loop);

/// How many positions of the batch one task takes.
int batch_lanes(const LoopNest& nest, const LoopCost& cost, const Target& target);

/// Marks the loops that are quicker as one kernel.
Function claim_whole_loops(const Function& function, const Target& target);

}  // namespace plait::cpu
