#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/variable.h"

namespace plait {

/// The measured cost of one kernel launch within a run.
struct KernelProfile {
  /// Launches of the same machine code share a name.
  std::string name;
  /// The operations fused into the kernel.
  std::string operations;
  double seconds = 0;
  double floating_point_operations = 0;
  double bytes = 0;
};

struct JitOptions {
  /// "cpu" or "reference". Unset means the device in use at each call.
  std::optional<std::string> device = std::nullopt;
  /// Unset means PLAIT_THREADS, or else every core that the process may use.
  std::optional<int> threads = std::nullopt;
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

  /// Runs once and times each kernel, in order of launch. No variable changes.
  std::vector<KernelProfile> profile(const Tensors& arguments) const;

  int compile_count() const;

  /// Has the programs compiled so far use another variable, of the same type and shape.
  void redirect(const Variable& from, const Variable& to) const;

 private:
  std::shared_ptr<Implementation> implementation_;
};

/// `function` must depend only on its arguments, on Variables and on Settings. Whatever else it
/// uses is fixed when it is traced.
PLAIT_API Compiled jit(TensorFunction function, const JitOptions& options = {});

/// Whether a compiled function that is called now just runs its source: inside another trace, or
/// during a NanCheck.
PLAIT_API bool runs_inline();

/// While it lives, this thread computes tensors on another device: "cpu" or "reference".
class PLAIT_API DeviceScope {
 public:
  explicit DeviceScope(const std::string& device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  std::string previous_;
};

PLAIT_API const std::string& current_device();

}  // namespace plait
