#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <shared_mutex>

#include "compiler/pipeline.h"
#include "program/tracer.h"

namespace plait {

/// What the functions that are built on one set of weights share.
struct SharedCompiler {
  SharedCompiler(std::shared_ptr<const Backend> backend, int threads)
      : pipeline(std::move(backend), threads) {}
  SharedCompiler(const DeviceChoice& device, int threads) : pipeline(device, threads) {}

  Pipeline pipeline;
  /// Held alone while compiling, which may release weights.
  std::shared_mutex mutex;
  LockOwner compiling_thread;
  std::atomic<int> compile_count = 0;
};

/// A function that compiles a variant of itself whenever a call fits none that it has. It is safe
/// to use from several threads.
class CompiledFunction {
 public:
  /// An executable with the values of its symbols for one call. Its outputs are the function's
  /// effects, and then its results.
  struct Call {
    std::shared_ptr<const Executable> executable;
    Sizes symbols;
  };

  CompiledFunction(Signature signature, GraphBuilder build,
                   std::shared_ptr<SharedCompiler> compiler);
  CompiledFunction(Signature signature, GraphBuilder build, std::shared_ptr<const Backend> backend,
                   int threads);

  /// Compiles for the usual case, unless that takes example inputs. Then it returns null.
  std::shared_ptr<const Executable> compile_ahead();

  Call prepare_call(std::span<const Array> inputs);
  /// Gives the results in the host's memory.
  std::vector<Array> operator()(std::span<const Array> inputs);

  /// Builds the function's graph on `arguments`, as part of the trace that is running.
  Tensors call_inline(const Tensors& arguments);

  int threads() const { return compiler_->pipeline.threads(); }
  int compile_count() const { return compiler_->compile_count; }

 private:
  struct Variant {
    std::shared_ptr<const Executable> executable;
    std::vector<ValueGuard> value_guards;
    /// Of the inputs, since the signature may leave some open.
    std::vector<int> ranks;
  };

  std::shared_ptr<const Executable> find_variant(const Example& call) const;
  std::shared_ptr<const Executable> add_variant(const Signature& signature, const Example* example);

  const Signature signature_;
  const GraphBuilder build_;
  const std::shared_ptr<SharedCompiler> compiler_;
  std::deque<Variant> variants_;
};

}  // namespace plait
