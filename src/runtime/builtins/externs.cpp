#include "runtime/builtins/externs.h"

#include <exception>
#include <utility>

#include "base/containers.h"

namespace plait {
namespace {

/// The registry is never destroyed, since its functions may belong to an interpreter that has gone
/// by then.
struct Registry {
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  std::mutex mutex;
  std::map<std::string, ScalarEntry> scalars;
};

/// An exception cannot pass through a kernel, so it waits here. Other threads may be in the same
/// function for other callers.
thread_local std::exception_ptr scalar_failure;
thread_local const HeldScalars* held_scalars = nullptr;

std::shared_ptr<const ScalarBody> current_body(const ScalarEntry& entry) {
  const std::scoped_lock lock(Registry::get().mutex);
  return entry.body;
}

double enter_scalar(ScalarEntry* entry, const double* arguments, int64_t count) {
  if (arguments[count - 1] == 0 || scalar_failure) return 0;
  try {
    const std::span<const double> all(arguments, static_cast<size_t>(count - 1));
    const ScalarBody* held = held_scalars != nullptr ? held_scalars->find(entry) : nullptr;
    return held != nullptr ? (*held)(all) : (*current_body(*entry))(all);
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

void test_requirement(std::span<const Array> inputs, std::span<const Array> outputs,
                      const Attributes& attributes) {
  if (inputs[0].at(0).integer() == 0) {
    const auto& message = std::get<std::string>(attributes.at("message"));
    if (attributes.contains(std::string(assumption_mark))) throw BrokenAssumption(message);
    throw ArgumentError(message);
  }
  Scalar::from_integer(0, DType::Int64).store(outputs[0].data(), 0);
}

}  // namespace

void register_host_function(const std::string& name, HostFunction function) {
  FunctionRegistry<HostFunction>::get().set(name, std::move(function));
}

void register_scalar_body(const std::string& name, ScalarBody body, bool in_parallel) {
  // The old body is destroyed after the lock is released, since that may run the user's code.
  auto shared = std::make_shared<const ScalarBody>(std::move(body));
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  ScalarEntry& entry = registry.scalars[scalar_symbol(name)];
  // A running kernel reads `enter` without the lock.
  if (entry.enter == nullptr) entry.enter = enter_scalar;
  entry.in_parallel = in_parallel;
  std::swap(entry.body, shared);
}

HeldScalars::HeldScalars(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const ScalarEntry& entry = entry_named(name);
    const std::scoped_lock lock(Registry::get().mutex);
    bodies_.emplace_back(&entry, entry.body);
    in_parallel_ = in_parallel_ && entry.in_parallel;
  }
}

void HeldScalars::run(const std::function<void()>& kernel) const {
  if (bodies_.empty()) return kernel();
  // A scalar function may itself call Plait, so launches nest.
  const ScopedValue<const HeldScalars*> scope(held_scalars, this);
  kernel();
  if (scalar_failure) std::rethrow_exception(std::exchange(scalar_failure, nullptr));
}

const ScalarBody* HeldScalars::find(const ScalarEntry* entry) const {
  for (const auto& [known, body] : bodies_) {
    if (known == entry) return body.get();
  }
  return nullptr;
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
  return (*current_body(entry_named(name)))(arguments);
}

void register_requirement_function() {
  register_host_function(std::string(require_truth), test_requirement);
}

}  // namespace plait
