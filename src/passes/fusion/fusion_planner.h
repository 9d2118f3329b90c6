#pragma once

#include "graph/traversal.h"

namespace plait {

/// A kernel to be: the values that it stores. It computes everything between them and the values
/// that other kernels store.
struct KernelOutline {
  Schedule schedule = Schedule::Rows;
  /// The first one comes after the others, and gives the kernel its shape. Unless they are
  /// the results of one node, the others have as many elements, or one for each row.
  Tensors results;
  std::vector<std::string> reasons;
  std::optional<std::vector<int>> row_axes;
  std::vector<int> unrolling = {};
};

/// Decides which values go to memory, and returns the kernels in an order that they can run in.
///
/// A value is computed inside its reader when all reads are alike: from one kernel, at the same
/// indices, and once for each element. Views and arithmetic on positions are always computed there,
/// and so are values that cost less to compute again than to store. One that several kernels read
/// is stored on the way by the first of them, where that visits each of its elements.
std::vector<KernelOutline> plan_fusion(const Function& function, const Claims& claims,
                                       const TensorSet& caches);

/// Whether no work can be fused into the node, so that its operands lie in memory, row-major.
bool reads_memory_only(const Node& node);

/// Whether a tensor's value is written into kernels, and so is never an argument.
bool is_immediate(const Tensor& tensor);

}  // namespace plait
