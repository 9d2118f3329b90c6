#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/device.h"
#include "plait/variable.h"

namespace plait {

/// The measured cost of one kernel launch within a run.
struct KernelProfile {
  /// A result that goes to memory.
  struct Value {
    /// The name and the type that `explain` prints.
    std::string name;
    std::string type;
    /// Why it is not fused into its readers.
    std::string reason;
    double bytes = 0;
    /// The positions of the later launches that read it, in order.
    std::vector<int> readers;
  };

  /// One thread's part, from the start of its first task to the end of its last.
  struct Share {
    /// The caller is 0.
    int thread = 0;
    double start = 0;
    double seconds = 0;
    int64_t tasks = 0;
  };

  /// Launches of the same machine code share a name.
  std::string name;
  /// The operations fused into the kernel.
  std::string operations;
  double seconds = 0;
  double floating_point_operations = 0;
  double bytes = 0;
  /// Like the start of a share, in seconds since the run began.
  double start = 0;
  /// The nodes of the source model that the operations came from.
  std::vector<std::string> nodes = {};
  /// As `explain` names them: "input0", "weight3", "value12".
  std::vector<std::string> reads = {};
  std::vector<Value> stores = {};
  /// Each thread that took part has a share. A branch, a loop or a host function has none.
  std::vector<Share> shares = {};
  /// Why the CPU ran this step of a GPU's, or why a library declined it. Otherwise empty.
  std::string fallback = {};
  /// How often a step inside a branch or a loop ran. Its time, operations and bytes are the totals.
  int64_t launches = 1;
  /// The steps of a branch or a loop that is not one kernel. Their time is a part of this step's.
  std::vector<KernelProfile> inside = {};
};

struct JitOptions {
  /// Unset means that of a DeviceScope at each call, or else a GPU that holds an argument or any of
  /// the function's other tensors, or else the CPU.
  std::optional<std::string> device = std::nullopt;
  /// Unset means PLAIT_THREADS, or else every core that the process may use.
  std::optional<int> threads = std::nullopt;
  /// The options of a DeviceScope count too.
  DeviceOptions device_options = {};
};

/// A function that is traced and compiled when first called. A size that changes between calls
/// becomes symbolic, so two compiles serve all sizes. Copies share their programs, and any number
/// of threads may call it at once.
class PLAIT_API Compiled {
 public:
  class Implementation;
  explicit Compiled(std::shared_ptr<Implementation> implementation);

  /// Runs the function now. Inside another trace, it becomes part of that one.
  Tensors operator()(const Tensors& arguments) const;

  /// For arguments like these: the kernels, what each fused, why each value is stored, peak memory.
  std::string explain(const Tensors& arguments) const;

  /// As Model::peak_memory. New states count as outputs.
  int64_t peak_memory(const Tensors& arguments) const;

  /// Runs once and times each kernel, in order of launch. No variable changes.
  std::vector<KernelProfile> profile(const Tensors& arguments) const;

  int compile_count() const;

 private:
  std::shared_ptr<Implementation> implementation_;
};

/// `function` must depend only on its arguments, on Variables and on Settings. Whatever else it
/// uses is fixed when it is traced.
PLAIT_API Compiled jit(TensorFunction function, const JitOptions& options = {});

/// Whether a compiled function that is called now just runs its source: inside another trace, or
/// during a NanCheck.
PLAIT_API bool runs_inline();

/// While it lives, this thread computes tensors on this device, wherever their operands lie.
class PLAIT_API DeviceScope {
 public:
  explicit DeviceScope(const std::string& device, const DeviceOptions& options = {});
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  std::optional<std::pair<std::string, DeviceOptions>> previous_;
};

/// The device of the innermost DeviceScope, or "cpu".
PLAIT_API const std::string& current_device();

}  // namespace plait
