#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <shared_mutex>

#include "compiler/pipeline.h"
#include "compiler/tracer.h"

namespace plait {

/// A function that compiles a variant of itself whenever a call fits none that it has. It is safe
/// to use from several threads.
class CompiledFunction {
 public:
  /// An executable with the values of its symbols for one call.
  struct Call {
    std::shared_ptr<const Executable> executable;
    Sizes symbols;
  };

  CompiledFunction(Signature signature, GraphBuilder build, std::shared_ptr<const Backend> backend,
                   int threads);

  /// Compiles for the usual case, unless that takes example inputs. Then it returns null.
  std::shared_ptr<const Executable> compile_ahead();

  /// The outputs of an executable are its effects, and then the function's results.
  Call prepare_call(std::span<const Array> inputs);
  std::vector<Array> operator()(std::span<const Array> inputs);

  /// Builds the function's graph on `arguments`, as part of the trace that is running.
  Tensors call_inline(const Tensors& arguments);

  int threads() const { return pipeline_.threads(); }
  int compile_count() const { return compile_count_; }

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
  Pipeline pipeline_;
  std::atomic<int> compile_count_ = 0;
  /// Held alone while compiling, which may release weights.
  std::shared_mutex mutex_;
  std::deque<Variant> variants_;
};

}  // namespace plait
