#pragma once

#include <memory>
#include <string_view>

#include "compiler/constant_folding.h"
#include "compiler/devices.h"
#include "platform/concurrency.h"

namespace plait {

struct CompileOptions {
  /// Guards on the symbols that the program binds itself, which are tested as it does.
  std::vector<Guard> requirements = {};
  /// The outputs that would like the memory of an input.
  std::vector<Donation> donations = {};
  /// Whether work that depends on no input is done once, and its results are kept.
  bool folds_constants = true;
  /// Whether an output that appends to an input may share its memory, as a KvCache.
  bool grows_caches = false;
};

/// Runs the passes on a graph, plans its steps and compiles their kernels.
class Pipeline {
 public:
  Pipeline(std::shared_ptr<const Backend> backend, int threads, bool is_strict = false)
      : backend_(std::move(backend)), threads_(threads), fallbacks_(is_strict) {}
  Pipeline(const DeviceChoice& device, int threads)
      : Pipeline(backend_for(device), threads, device.options.strict) {}

  std::unique_ptr<Executable> compile(const Function& traced, const std::vector<Guard>& guards,
                                      const CompileOptions& options = {});

  int threads() const { return threads_; }
  Device* device() const { return backend_->device(); }

 private:
  std::shared_ptr<const Backend> backend_;
  int threads_;
  FallbackReporter fallbacks_;
};

/// Runs `action` as one call from the user: no fork comes in its middle, and a failed allocation is
/// reported as an Error.
template <class Action>
auto reporting_exhaustion(const Action& action) {
  const ForkGuard guard(ForkGuard::Kind::Call);
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw Error("out of memory");
  }
}

}  // namespace plait
