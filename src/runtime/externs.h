#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string>

#include "plait/attributes.h"
#include "runtime/array.h"

// The functions that plans and kernels call by name. Registering a name again replaces its
// function everywhere.

namespace plait {

/// Fills `outputs`, which are allocated, from `inputs`.
using HostFunction = std::function<void(std::span<const Array> inputs,
                                        std::span<const Array> outputs, const Attributes&)>;

void register_host_function(const std::string& name, HostFunction function);
HostFunction find_host_function(const std::string& name);

using ScalarBody = std::function<double(std::span<const double>)>;

/// What a kernel links to. It calls `enter` with the address of this entry.
struct ScalarEntry {
  /// The last of `count` arguments is 0 in a lane that does not count.
  double (*enter)(ScalarEntry* self, const double* arguments, int64_t count);
  std::atomic<const ScalarBody*> body;
  std::atomic<bool> in_parallel;
};

void register_scalar_body(const std::string& name, ScalarBody body, bool in_parallel);
bool may_run_in_parallel(const std::vector<std::string>& names);

/// A name for the linker, which holds none of the user's text.
std::string scalar_symbol(const std::string& name);
constexpr std::string_view scalar_symbol_prefix = "plait_scalar_";

/// Null if there is none.
ScalarEntry* find_scalar_entry(const std::string& symbol);
double call_scalar(const std::string& name, std::span<const double> arguments);

/// Throws what a scalar function threw in the kernel that this thread has just left, if one did.
void rethrow_scalar_failure();

}  // namespace plait
