#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "plait/attributes.h"
#include "plait/error.h"
#include "runtime/memory/array.h"

// The functions that plans and kernels call by name. Registering a name again replaces its
// function everywhere.

namespace plait {

/// The process has one registry for each type of entry, and any thread may use it.
template <class Entry>
class FunctionRegistry {
 public:
  /// The registry is never destroyed: its functions may belong to an interpreter that has gone by
  /// then.
  static FunctionRegistry& get() {
    static auto* const registry = new FunctionRegistry;
    return *registry;
  }

  /// The old entry is destroyed after the lock is released, since that may run the user's code.
  void set(const std::string& name, Entry entry) {
    auto shared = std::make_shared<const Entry>(std::move(entry));
    const std::scoped_lock lock(mutex_);
    std::swap(entries_[name], shared);
  }

  bool contains(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return entries_.contains(name);
  }

  std::shared_ptr<const Entry> find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(name);
    if (found == entries_.end()) fail<ArgumentError>("no function {} is registered", quote(name));
    return found->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Entry>> entries_;
};

/// Fills `outputs`, which are allocated, from `inputs`.
using HostFunction = std::function<void(std::span<const Array> inputs,
                                        std::span<const Array> outputs, const Attributes&)>;

/// How many threads the host function that runs on this one may use.
inline thread_local int host_function_threads = 1;

void register_host_function(const std::string& name, HostFunction function);

using ScalarBody = std::function<double(std::span<const double>)>;

/// A kernel links to this entry, and calls `enter` with its address.
struct ScalarEntry {
  /// The last of `count` arguments is 0 in a lane that does not count.
  double (*enter)(ScalarEntry* self, const double* arguments, int64_t count);
  /// The registry's lock guards the body and the flag.
  std::shared_ptr<const ScalarBody> body;
  bool in_parallel;
};

void register_scalar_body(const std::string& name, ScalarBody body, bool in_parallel);

/// The scalar functions of one launch of a kernel, as they were registered when it began. One that
/// is replaced meanwhile lives until the launch ends, and kernels reach it without a lock.
class HeldScalars {
 public:
  explicit HeldScalars(const std::vector<std::string>& names);

  bool may_run_in_parallel() const { return in_parallel_; }
  /// Calls `kernel` with these functions, and then throws what one of them threw, if any did.
  void run(const std::function<void()>& kernel) const;
  /// Gives null if this launch does not hold the function of `entry`.
  const ScalarBody* find(const ScalarEntry* entry) const;

 private:
  std::vector<std::pair<const ScalarEntry*, std::shared_ptr<const ScalarBody>>> bodies_;
  bool in_parallel_ = true;
};

/// Makes a name for the linker, which holds none of the user's text.
std::string scalar_symbol(const std::string& name);
constexpr std::string_view scalar_symbol_prefix = "plait_scalar_";

/// Gives null if no function is registered for `symbol`.
ScalarEntry* find_scalar_entry(const std::string& symbol);
double call_scalar(const std::string& name, std::span<const double> arguments);

/// A plan throws this error when sizes from data are not as it has assumed.
class BrokenAssumption : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;

  /// The value of each symbol that the plan had bound by then.
  std::map<int, int64_t> measured;
};

/// truth -> token. The function fails the call with its attribute "message" unless the truth holds.
/// With the attribute `assumption_mark`, the error is a BrokenAssumption.
constexpr std::string_view require_truth = "plait.require";
constexpr std::string_view assumption_mark = "is_assumption";

void register_requirement_function();

}  // namespace plait
