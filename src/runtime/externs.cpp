#include "runtime/externs.h"

#include <exception>
#include <map>
#include <mutex>
#include <utility>

#include "base/text.h"

namespace plait {
namespace {

/// Never destroyed: its functions may belong to an interpreter that has gone by then.
struct Registry {
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  std::mutex mutex;
  std::map<std::string, HostFunction> host_functions;
  std::map<std::string, ScalarEntry> scalars;
  /// A kernel may still be inside a body that has been replaced, so all are kept.
  std::vector<std::unique_ptr<const ScalarBody>> bodies;
};

/// An exception cannot pass through a kernel, so it waits here. Other threads may be in the same
/// function for other callers.
thread_local std::exception_ptr scalar_failure;

double enter_scalar(ScalarEntry* entry, const double* arguments, int64_t count) {
  if (arguments[count - 1] == 0 || scalar_failure) return 0;
  try {
    return (*entry->body.load())({arguments, static_cast<size_t>(count - 1)});
  } catch (...) {
    scalar_failure = std::current_exception();
    return 0;
  }
}

ScalarEntry& entry_named(const std::string& name) {
  ScalarEntry* entry = find_scalar_entry(scalar_symbol(name));
  if (entry == nullptr) fail<ArgumentError>("no scalar function {} is registered", quote(name));
  return *entry;
}

}  // namespace

void register_host_function(const std::string& name, HostFunction function) {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  std::swap(registry.host_functions[name], function);
}

HostFunction find_host_function(const std::string& name) {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.host_functions.find(name);
  if (found == registry.host_functions.end()) {
    fail<ArgumentError>("no function {} is registered", quote(name));
  }
  return found->second;
}

void register_scalar_body(const std::string& name, ScalarBody body, bool in_parallel) {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  ScalarEntry& entry = registry.scalars[scalar_symbol(name)];
  entry.enter = enter_scalar;
  entry.in_parallel = in_parallel;
  entry.body = registry.bodies.emplace_back(std::make_unique<ScalarBody>(std::move(body))).get();
}

bool may_run_in_parallel(const std::vector<std::string>& names) {
  return std::ranges::all_of(
      names, [](const std::string& name) { return entry_named(name).in_parallel.load(); });
}

std::string scalar_symbol(const std::string& name) {
  return std::string(scalar_symbol_prefix) + digest(name);
}

ScalarEntry* find_scalar_entry(const std::string& symbol) {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.scalars.find(symbol);
  return found == registry.scalars.end() ? nullptr : &found->second;
}

double call_scalar(const std::string& name, std::span<const double> arguments) {
  return (*entry_named(name).body.load())(arguments);
}

void rethrow_scalar_failure() {
  if (scalar_failure) std::rethrow_exception(std::exchange(scalar_failure, nullptr));
}

}  // namespace plait
