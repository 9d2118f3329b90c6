#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/shape.h"

// A compiled program as plain data. Nothing here points at code or at a graph.

namespace plait {

struct PlanBuffer {
  enum class Role : uint8_t { Input, Constant, Temporary, Output };

  Role role = Role::Temporary;
  /// The position among the inputs, constants or outputs.
  int position = 0;
  TensorType type;
  /// Why the value is in memory rather than fused into its readers.
  std::string reason = {};
};

/// How a kernel is launched, and what a launch costs.
struct Launch {
  std::string kernel;
  /// Tasks are independent, and their results do not depend on which thread runs them.
  Expr tasks = 1;
  /// Private to each thread.
  Expr scratch_bytes = 0;
  Expr floating_point_operations = 0;
};

/// An index that a kernel tests at run time.
struct IndexCheck {
  Expr extent;
  std::string origin;
};

struct Step {
  Launch launch;
  /// The kernel's arguments: what it reads, then what it writes.
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<IndexCheck> checks;
  /// What was fused, and the source nodes that it came from.
  std::string operations;
  std::vector<std::string> origins;
};

struct Plan {
  std::vector<PlanBuffer> buffers;
  std::vector<Step> steps;
  /// The buffer of each output, in order.
  std::vector<int> outputs;
  /// The plan may only run with symbols that satisfy these.
  std::vector<Guard> guards;
};

/// Where a kernel reports an index that was out of range.
struct KernelStatus {
  /// One more than the position in Step::checks, or 0.
  int64_t failed_check = 0;
  int64_t index = 0;
};

/// The one signature of all kernels. It runs tasks `begin` up to `end`.
using KernelFunction = void (*)(std::byte* const* buffers, const int64_t* symbols, int64_t begin,
                                int64_t end, std::byte* scratch, KernelStatus* status,
                                const void* context);

}  // namespace plait
