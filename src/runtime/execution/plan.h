#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "plait/attributes.h"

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
  /// Set for a sub-buffer, which starts `start` elements into its parent.
  std::optional<int> parent = std::nullopt;
  Expr start = 0;
};

/// How a kernel is launched, and what a launch costs.
struct Launch {
  std::string kernel;
  /// Tasks are independent, and their results do not depend on which thread runs them.
  Expr tasks = 1;
  /// Each of the host's threads has scratch of its own. On a device, the whole launch shares one.
  Expr scratch_bytes = 0;
  Expr floating_point_operations = 0;
  /// Set if a task may take far longer than its bytes and operations suggest, as a loop's may.
  bool has_long_tasks = false;
};

/// An index that a kernel tests at run time.
struct IndexCheck {
  Expr extent;
  std::string origin;
};

// The runtime carries out the next five kinds of step itself. Each means what the primitive of its
// name does.

struct ExternStep {
  std::string name;
  Attributes attributes;
  /// The types of the step's operands, and then of its results.
  std::vector<TensorType> types;
};

/// A branch's nested plans are its cases. A result may have the memory of an operand.
struct BranchStep {};

/// A loop's nested plans are its condition and its body. A carried result may have the memory of
/// its initial value.
struct WhileStep {
  int carried = 0;
  std::optional<Expr> bound;
  /// Set if the condition always holds.
  bool is_counted = false;
};

/// A step that binds a symbol ends a segment of memory planning.
struct BindStep {
  int symbol = 0;
  /// What the program has taken for granted about the symbol.
  std::vector<Guard> requirements = {};
};

/// The operands of an in-place concat are sub-buffers of its result, so it has nothing to do.
struct InPlaceConcatStep {};

using HostStep = std::variant<ExternStep, BranchStep, WhileStep, BindStep, InPlaceConcatStep>;

struct Step {
  Launch launch;
  /// The kernel's arguments: what it reads, then what it writes.
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<IndexCheck> checks;
  /// What was fused, and the source nodes that it came from.
  std::string operations;
  std::vector<std::string> origins;
  /// The registered scalar functions that the kernel calls.
  std::vector<std::string> scalar_functions = {};
  /// Set if the runtime runs this step itself and launches no kernel.
  std::optional<HostStep> host = std::nullopt;
  /// Why the CPU does this step's work in a plan for a device. Empty if the device does it.
  std::string fallback = {};
  /// For a kernel that falls back to the CPU, the bytes from the start of each argument to its end.
  std::vector<Expr> spans = {};
};

/// An output that replaces an input, and so may be given its memory.
struct Donation {
  int input = 0;
  int output = 0;
  /// Set for a value that a loop carries or a branch passes on. Only the call can see such a value,
  /// so a failure may leave it half written, as it may an argument whose caller allows that. A
  /// state has to survive a failed call.
  bool is_carried = false;
  /// Set by the planner if scatters alone write the output, and leave its other elements alone.
  bool is_partial = false;
};

/// A donation whose output needs memory of its own.
struct UnusedDonation {
  Donation donation;
  std::string reason;
};

/// An output that is an input with more elements along `axis`, as a decoder's keys are. Both lie in
/// one array, whose capacity along that axis is the value of `capacity_symbol`.
struct KvCache {
  int input = 0;
  int output = 0;
  int axis = 0;
  Expr past_length;
  int capacity_symbol = 0;
};

/// Depth-first tiling: consecutive steps that run on one row tile after another, so that the values
/// between them stay in the processor's caches. Only one tile of each such value is in memory.
struct TiledSteps {
  /// The rows of the step before that a step reads, in terms of its own row tile.
  struct Reach {
    Expr first;
    Expr end;
  };

  int first_step = 0;
  /// The number of rows that the last step computes.
  Expr rows;
  /// Each step but the first has a reach.
  std::vector<Reach> reaches;
  int64_t tile_bytes = 0;
};

struct Plan {
  std::vector<PlanBuffer> buffers;
  std::vector<Step> steps;
  /// The buffer of each output, in order.
  std::vector<int> outputs;
  /// The outputs' types as the caller sees them. A buffer has the form in which kernels store its
  /// type.
  std::vector<TensorType> output_types;
  /// These outputs may be given the memory of their inputs: nothing reads the old elements once
  /// they are overwritten, and nothing can fail once a state has been.
  std::vector<Donation> donations;
  std::vector<UnusedDonation> unused_donations;
  /// The plan may only run with symbols that satisfy these.
  std::vector<Guard> guards;
  std::vector<KvCache> caches;
  std::vector<TiledSteps> tiled;
  /// The report lists each quantised weight that is not kept packed, with the reason.
  std::vector<std::string> expanded_weights;
  /// The symbol whose value is the number of threads.
  int thread_symbol = 0;
  /// The first of the three symbols of a RowTileLaunch.
  int row_tile_symbol = 0;
};

/// Where a kernel reports an index that was out of range.
struct KernelStatus {
  /// One more than the position in Step::checks, or 0.
  int64_t failed_check = 0;
  int64_t index = 0;
};

/// Tells a kernel in the middle of a long task whether to return at once.
using KernelPoll = bool (*)();

/// All kernels have this signature, and run tasks `begin` up to `end`. The context of a generated
/// kernel is null, or points to a KernelPoll.
using KernelFunction = void (*)(std::byte* const* buffers, const int64_t* symbols, int64_t begin,
                                int64_t end, std::byte* scratch, KernelStatus* status,
                                const void* context);

}  // namespace plait
