#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "program/specialization.h"
#include "program/specialization_cache.h"

namespace plait {

struct ProgramOptions {
  JitOptions jit = {};
  /// If this is set, every call runs there, whatever the scopes and the arguments say.
  std::shared_ptr<const Backend> backend = nullptr;
  ResultOptions results = {};
  /// The number of specialisations to keep.
  size_t capacity = 128;
  /// If this is set, it is told why a call needs a compile, and may refuse by throwing.
  std::function<void(const std::string& reason)> before_compile = nullptr;
};

/// A computation that compiles a specialisation of itself whenever a call fits none that it has.
/// A `Model`, a `jit` function and a segment of a PyTorch graph each are one.
///
/// Any number of threads may use a program. One of them compiles at a time, and the calls that find
/// their specialisation go on meanwhile.
class Program {
 public:
  struct BoundCall {
    CallArguments arguments;
    std::shared_ptr<const Specialization> specialization = nullptr;
    Sizes symbols = {};
    MeasuredSizes measured = {};
  };

  explicit Program(ProgramOptions options);

  /// Finds or compiles the specialisation for a call. `arguments` must outlive the result.
  BoundCall bind(const Source& source, const Tensors& arguments,
                 const MeasuredSizes& measured = {});

  /// Compiles a declared signature for the usual case. Gives null if that takes example inputs.
  std::shared_ptr<const Executable> compile_ahead(const Source& source);

  detail::KeyedResults run(const Source& source, const Tensors& arguments,
                           std::optional<int> threads = std::nullopt,
                           const detail::ResultAllocator& allocate = nullptr);
  std::string explain(const Source& source, const Tensors& arguments);
  int64_t peak_memory(const Source& source, const Tensors& arguments);
  std::vector<KernelProfile> profile(const Source& source, const Tensors& arguments);

  /// These two are as in KeyedProgram.
  void forget(std::string_view prefix);
  void redirect(std::string_view prefix, const std::string& new_prefix,
                const detail::Redirections& redirections);

  int threads() const { return threads_; }
  int compile_count() const { return compile_count_; }

  /// The turn to compile. A compile may release a model's weights, so any other trace of the model
  /// takes this lock too.
  class CompileLock {
   public:
    explicit CompileLock(Program& program);

   private:
    std::scoped_lock<std::mutex> lock_;
    LockOwner::Scope owning_;
  };

 private:
  bool find(const Source& source, BoundCall& call);
  std::string why_none_fits(const Source& source, const BoundCall& call);
  /// Calls `action` with the bound call, and again with others while sizes from data turn out to be
  /// not as assumed.
  template <class Action>
  auto with_restarts(const Source& source, const Tensors& arguments, const Action& action);
  Signature infer_signature(std::string_view key, std::span<const Array> arguments);
  std::shared_ptr<const Specialization> compile(const Source& source, Signature signature,
                                                const Tensors& arguments, const Example* example);
  DeviceChoice choose_device(const std::optional<DeviceChoice>& scope, const Tensors& arguments,
                             const std::function<Device*()>& of_state) const;
  std::mutex& compile_mutex();

  const ProgramOptions options_;
  const int threads_;
  /// The key of the device for a call that has no scope and no GPU to choose by.
  const std::string usual_device_key_;
  /// There is one pipeline for each choice of device, so that it warns of each fallback once.
  std::map<std::string, Pipeline> pipelines_;
  SpecializationCache<Specialization> specializations_;
  GrowingCaches kv_caches_;
  std::mutex compile_mutex_;
  LockOwner compiling_thread_;
  std::atomic<int> compile_count_ = 0;
};

/// What the public compile_count() gives.
inline std::atomic<int64_t> total_compilations = 0;

}  // namespace plait
