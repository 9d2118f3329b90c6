#include "plait/jit.h"

#include <deque>
#include <map>

#include "base/text.h"
#include "inspect/report.h"
#include "platform/cores.h"
#include "program/jit_variant.h"
#include "program/lazy.h"
#include "trace/staging.h"

namespace plait {
namespace {

/// Past this, the oldest variant is dropped.
constexpr size_t jit_variant_limit = 64;
/// Past this many combinations of element types and ranks, it forgets which sizes have changed.
constexpr size_t history_limit = 1024;

/// The size of each axis of each argument, or nothing once it has changed.
using SizeHistory = std::vector<std::optional<int64_t>>;

Signature generalize(SizeHistory& history, std::span<const Array> arguments) {
  Signature signature;
  int axes = 0;
  int symbols = 0;
  for (const Array& argument : arguments) {
    Parameter parameter{text("argument{}", signature.size()), {argument.dtype, {}}};
    Shape& shape = parameter.type.shape;
    for (const int64_t size : argument.sizes) {
      if (axes == count(history)) history.emplace_back(size);
      std::optional<int64_t>& seen = history[axes++];
      if (seen != size) seen.reset();
      shape.push_back(seen ? size : axis_symbol(symbols++, parameter.name, count(shape)));
    }
    signature.push_back(std::move(parameter));
  }
  return signature;
}

}  // namespace

class Compiled::Implementation {
 public:
  struct Call {
    std::shared_ptr<const JitVariant> variant;
    Sizes symbols;
  };

  Implementation(TensorFunction source, const JitOptions& options)
      : function(std::move(source)),
        threads(choose_thread_count(options.threads)),
        device_(options.device),
        device_options_(options.device_options) {
    if (device_) device_named(*device_);
  }

  Call prepare_call(const Tensors& arguments) {
    eval(arguments);
    if (std::optional<Call> call = find(arguments)) return *std::move(call);
    compiling_thread_.refuse_reentry(called_while_compiling);
    const std::scoped_lock compiling(compile_mutex_);
    const LockOwner::Scope owning(compiling_thread_);
    if (std::optional<Call> added_meanwhile = find(arguments)) {
      return *std::move(added_meanwhile);
    }
    std::shared_ptr<const JitVariant> variant = compile(arguments);
    std::optional<Sizes> symbols = variant->match(arguments);
    if (!symbols) {
      throw ArgumentError("a setting changed while a function that reads it was being compiled");
    }
    return {std::move(variant), *std::move(symbols)};
  }

  /// Variants are replaced rather than changed, since other threads may be running them.
  void redirect(const Variable& from, const Variable& to) {
    const std::scoped_lock lock(mutex_);
    for (auto& [device, variant] : variants_) {
      auto redirected = std::make_shared<JitVariant>(*variant);
      redirected->redirect(from, to);
      variant = std::move(redirected);
    }
  }

  const TensorFunction function;
  const int threads;
  std::atomic<int> compile_count = 0;

 private:
  /// The device that the function or a scope names, or else a GPU that has some of its data.
  DeviceChoice choose_device(const Tensors& arguments,
                             const std::function<Device*()>& of_state) const {
    DeviceChoice choice = scoped_device().value_or(DeviceChoice());
    choice.options.strict |= device_options_.strict;
    choice.options.allow_tf32 |= device_options_.allow_tf32;
    choice.options.cuda_graphs &= device_options_.cuda_graphs;
    choice.options.native_random |= device_options_.native_random;
    if (const auto own = device_options_.allow_tf32_in_convolutions)
      choice.options.allow_tf32_in_convolutions = own;
    if (device_) choice.name = *device_;
    if (!choice.name.empty()) return choice;
    Device* of_arguments = device_holding(arguments);
    choice.name = name_of(of_arguments != nullptr ? of_arguments : of_state());
    return choice;
  }

  std::optional<Call> find(const Tensors& arguments) {
    const std::scoped_lock lock(mutex_);
    for (const auto& entry : variants_) {
      const JitVariant& variant = *entry.second;
      std::optional<Sizes> symbols = variant.match(arguments);
      if (symbols && choose_device(arguments, [&] { return variant.device_of_state(); }).key() ==
                         entry.first) {
        return Call{entry.second, *std::move(symbols)};
      }
    }
    return std::nullopt;
  }

  std::shared_ptr<const JitVariant> compile(const Tensors& given) {
    const std::vector<Array> arguments = map_each(given, stored_array_of);
    const std::string kinds = join(map_each(arguments, [](const Array& argument) {
      return text("{} {}", argument.dtype, argument.sizes.size());
    }));
    if (histories_.size() > history_limit) histories_.clear();
    // A call that fails says nothing about which sizes change.
    SizeHistory history = histories_[kinds];
    std::string device;
    const auto choose = [&](Device* of_state) -> Pipeline& {
      const DeviceChoice choice = choose_device(given, [&] { return of_state; });
      device = choice.key();
      return pipelines_.try_emplace(device, choice, threads).first->second;
    };
    auto variant = std::make_shared<const JitVariant>(function, generalize(history, arguments),
                                                      arguments, choose);
    histories_[kinds] = std::move(history);
    ++compile_count;
    count_compilation();
    const std::scoped_lock lock(mutex_);
    variants_.emplace_back(device, variant);
    if (variants_.size() > jit_variant_limit) variants_.pop_front();
    return variant;
  }

  const std::optional<std::string> device_;
  const DeviceOptions device_options_;
  std::mutex mutex_;
  std::deque<std::pair<std::string, std::shared_ptr<const JitVariant>>> variants_;
  /// Held while compiling, which calls with other sizes need not wait for.
  std::mutex compile_mutex_;
  LockOwner compiling_thread_;
  std::map<std::string, SizeHistory> histories_;
  std::map<std::string, Pipeline> pipelines_;
};

Compiled::Compiled(std::shared_ptr<Implementation> implementation)
    : implementation_(std::move(implementation)) {}

Compiled jit(TensorFunction function, const JitOptions& options) {
  if (!function) throw ArgumentError("jit: the function is empty");
  return Compiled(std::make_shared<Compiled::Implementation>(std::move(function), options));
}

bool runs_inline() { return is_staging() || watcher() != nullptr; }

Tensors Compiled::operator()(const Tensors& arguments) const {
  return reporting_exhaustion([&] {
    if (runs_inline()) {
      Tensors results = implementation_->function(arguments);
      if (!is_staging()) eval(results);
      return results;
    }
    const auto [variant, symbols] = implementation_->prepare_call(arguments);
    return variant->run(arguments, symbols, implementation_->threads);
  });
}

std::string Compiled::explain(const Tensors& arguments) const {
  return reporting_exhaustion([&] {
    const auto [variant, symbols] = implementation_->prepare_call(arguments);
    return describe(variant->executable(), symbols, implementation_->threads);
  });
}

int64_t Compiled::peak_memory(const Tensors& arguments) const {
  return reporting_exhaustion([&] {
    const auto [variant, symbols] = implementation_->prepare_call(arguments);
    return variant->executable().peak_memory(symbols, implementation_->threads);
  });
}

std::vector<KernelProfile> Compiled::profile(const Tensors& arguments) const {
  return reporting_exhaustion([&] {
    const auto [variant, symbols] = implementation_->prepare_call(arguments);
    const Tensors operands = variant->operands(arguments);
    return profile_steps(variant->executable(), map_each(operands, stored_array_of), symbols,
                         implementation_->threads);
  });
}

int Compiled::compile_count() const { return implementation_->compile_count; }

void Compiled::redirect(const Variable& from, const Variable& to) const {
  if (from.is_frozen()) throw ArgumentError("redirect: a frozen variable is part of the program");
  if (type_of(from.value()) != type_of(to.value())) {
    fail<ArgumentError>("redirect: {} cannot stand in for {}", type_of(to.value()),
                        type_of(from.value()));
  }
  implementation_->redirect(from, to);
}

}  // namespace plait
