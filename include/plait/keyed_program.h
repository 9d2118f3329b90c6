#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/model.h"

// `jit` for the bindings of other languages, whose functions also take and give values that are not
// tensors. It may change in any release.

namespace plait {
class Program;
}

namespace plait::detail {

struct KeyedTrace {
  Tensors results;
  /// The specialisation keeps this alive, and hands it to each call that it serves.
  std::shared_ptr<const void> attachment = nullptr;
  /// The positions of a borrowed argument and of a result that is its new value. Where the two
  /// differ by scatters alone, the call writes those into the argument's memory once it can no
  /// longer fail, and the result then lies there.
  std::vector<std::pair<int, int>> donations = {};
  /// If set, those writes wait for nothing, so a call that fails may have made some of them.
  bool writes_at_once = false;
};

/// Is given the shape of each result, or nothing for one that is not to be allocated yet. Gives
/// memory for each that lasts as long as the result, or an empty span to leave that to Plait.
using ResultAllocator = std::function<std::vector<std::span<std::byte>>(
    const std::vector<std::optional<std::vector<int64_t>>>&)>;

struct KeyedCall {
  /// The key stands for all arguments but the tensors. Calls with different keys share nothing.
  std::string key;
  Tensors arguments;
  /// This is called only if no specialisation serves.
  std::function<KeyedTrace(const Tensors&)> trace;
  std::optional<int> threads = std::nullopt;
  /// This is for a program with plain results, and is called only on the CPU.
  ResultAllocator allocate = nullptr;
  /// If set, the named sizes of these inputs are symbols from the first call on.
  const std::vector<TensorInfo>* inputs = nullptr;
};

using Redirections = std::vector<std::pair<Variable, Variable>>;

struct KeyedResults {
  Tensors tensors;
  std::shared_ptr<const void> attachment;
};

class PLAIT_API KeyedProgram {
 public:
  /// Each of `plain_results` is row-major in memory of its own, so that the caller may write to it.
  /// `capacity` is the number of specialisations to keep.
  KeyedProgram(const JitOptions& options, bool plain_results, size_t capacity);

  KeyedResults run(const KeyedCall& call) const;
  std::string explain(const KeyedCall& call) const;
  int64_t peak_memory(const KeyedCall& call) const;
  std::vector<KernelProfile> profile(const KeyedCall& call) const;
  int compile_count() const;

  /// Drops the specialisations whose keys start with `prefix`.
  void forget(const std::string& prefix) const;
  /// Gives those specialisations `new_prefix` instead, and has them use the second variable of each
  /// pair where they used the first. The two must have the same type and shape.
  void redirect(const std::string& prefix, const std::string& new_prefix,
                const Redirections& redirections) const;

 private:
  std::shared_ptr<Program> program_;
};

}  // namespace plait::detail
