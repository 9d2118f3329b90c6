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
  /// If set, it is a window into that buffer, which starts `start` elements in.
  std::optional<int> parent = std::nullopt;
  Expr start = 0;
};

/// How a kernel is launched, and what a launch costs.
struct Launch {
  std::string kernel;
  /// Tasks are independent, and their results do not depend on which thread runs them.
  Expr tasks = 1;
  /// Private to each thread. On a device, the whole launch shares them.
  Expr scratch_bytes = 0;
  Expr floating_point_operations = 0;
};

/// An index that a kernel tests at run time.
struct IndexCheck {
  Expr extent;
  std::string origin;
};

/// Steps that the runtime carries out itself. They mean what the primitives of their names do.
struct ExternStep {
  std::string name;
  Attributes attributes;
  /// Of what it reads and then of what it writes.
  std::vector<TensorType> types;
};

/// Its nested plans are the cases.
struct BranchStep {};

/// Its nested plans are the condition and the body.
struct WhileStep {
  int carried = 0;
  std::optional<Expr> bound;
};

struct BindStep {
  int symbol = 0;
  /// What the program has taken for granted about the symbol.
  std::vector<Guard> requirements = {};
};

/// What it reads are windows into what it writes, so there is nothing to do.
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
  /// Then there is no kernel.
  std::optional<HostStep> host = std::nullopt;
  /// In a plan for a device: why this step's work is done on the CPU, if it is.
  std::string fallback = {};
  /// For the kernel of such a step: the bytes from the start of each argument to its end.
  std::vector<Expr> spans = {};
};

/// An output that replaces an input.
struct Donation {
  int input = 0;
  int output = 0;
};

/// A donation whose output needs memory of its own.
struct UnusedDonation {
  Donation donation;
  std::string reason;
};

/// An output that is an input with more elements along `axis`, as a decoder's keys are. Both lie in
/// one array, which has room for `capacity_symbol` positions along that axis.
struct KvCache {
  int input = 0;
  int output = 0;
  int axis = 0;
  Expr past_length;
  int capacity_symbol = 0;
};

/// Consecutive steps that run on one band of their rows after another, so that the values between
/// them stay in the processor's caches. Of those values, only a band is ever in memory.
struct TiledSteps {
  /// The rows of the step before that a step reads, in terms of its own band.
  struct Reach {
    Expr first;
    Expr end;
  };

  int first_step = 0;
  /// Of the last step.
  Expr rows;
  /// For each step but the first.
  std::vector<Reach> reaches;
  int64_t tile_bytes = 0;
};

struct Plan {
  std::vector<PlanBuffer> buffers;
  std::vector<Step> steps;
  /// The buffer of each output, in order.
  std::vector<int> outputs;
  /// As the caller sees them. A buffer has the form in which kernels store its type.
  std::vector<TensorType> output_types;
  /// These outputs may be given the memory of their inputs: nothing reads the old elements once
  /// they are overwritten, and nothing can fail after that.
  std::vector<Donation> donations;
  std::vector<UnusedDonation> unused_donations;
  /// The plan may only run with symbols that satisfy these.
  std::vector<Guard> guards;
  std::vector<KvCache> caches;
  std::vector<TiledSteps> tiled;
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

/// The one signature of all kernels. It runs tasks `begin` up to `end`. The context of a generated
/// kernel is null, or points to a KernelPoll.
using KernelFunction = void (*)(std::byte* const* buffers, const int64_t* symbols, int64_t begin,
                                int64_t end, std::byte* scratch, KernelStatus* status,
                                const void* context);

}  // namespace plait
