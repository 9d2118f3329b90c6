#pragma once

#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/schedules.h"

// Attention has three algorithms: prefill, decode and backward. Each has a writer of its own, and
// this is what they have in common. Where the number of queries is open, one kernel holds both
// prefill and decode, and each call runs one of them.

namespace plait::cpu {

/// Gives a writer the sizes of the composite, variables that run over them, and its scores.
class AttentionWriter {
 protected:
  using Value = kernel::Value;

  /// The composite's extras start at operand `first_extra`.
  AttentionWriter(KernelWriter& output, int first_extra);

  /// Polls for a cancellation, if the task has been through so many keys that it is a long one.
  void poll_after_many_keys(Value done);

  KernelWriter& kernel_;
  const Target& target_;
  const Expr& threads_;
  kernel::Builder& builder_;
  kernel::IndexSpace& space_;
  kernel::Evaluator& evaluator_;

  const Node& node_;
  const TileShape tile_;
  const kernel::Type type_;
  const Indices batch_;
  const Expr queries_;
  const Expr depth_;
  const Expr keys_;
  const Expr width_;

  // Index variables: one for each of those four extents.
  const Expr query_;
  const Expr step_;
  const Expr key_;
  const Expr feature_;

  /// The products and the extras, and what the score function makes of them.
  const Tensors score_arguments_;
  const Tensor scores_;
};

/// Writes decode attention into a kernel for the forward composite without statistics.
void write_decode_attention(KernelWriter& output);

}  // namespace plait::cpu
