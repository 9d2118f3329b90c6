#include "program/program.h"

#include "base/text.h"
#include "inspect/report.h"
#include "plait/debug.h"
#include "platform/cores.h"
#include "platform/float_mode.h"
#include "runtime/builtins/externs.h"

namespace plait {
namespace {

bool has_types_and_ranks_of(const Signature& signature, std::span<const Array> arguments) {
  return std::ranges::equal(signature, arguments, [](const Parameter& known, const Array& given) {
    return known.type.dtype == given.dtype && known.type.shape.size() == given.sizes.size();
  });
}

}  // namespace

Program::Program(ProgramOptions options)
    : options_(std::move(options)),
      threads_(choose_thread_count(options_.jit.threads)),
      usual_device_key_(choose_device({}, {}, [] { return nullptr; }).key()),
      specializations_(options_.capacity) {
  if (options_.jit.device) device_named(*options_.jit.device);
}

Program::CompileLock::CompileLock(Program& program)
    : lock_(program.compile_mutex()), owning_(program.compiling_thread_) {}

std::mutex& Program::compile_mutex() {
  compiling_thread_.refuse_reentry(
      "a handler called a model or a function while that was being compiled: have the handler take "
      "note, and make the call once the other has returned");
  return compile_mutex_;
}

Program::BoundCall Program::bind(const Source& source, const Tensors& arguments,
                                 const MeasuredSizes& measured) {
  BoundCall call{.arguments = CallArguments(arguments), .measured = measured};
  do {
    if (find(source, call)) continue;
    const CompileLock lock(*this);
    // Another thread may have compiled it meanwhile.
    if (find(source, call)) continue;
    const std::vector<Array>& arrays = call.arguments.arrays;
    const Signature signature =
        source.declared_signature
            ? separate_differing_sizes(fill_in_ranks(source.declared_signature(), arrays), arrays)
            : infer_signature(source.key, arrays);
    const Example example{arrays, bind_symbols(signature, arrays), measured};
    if (options_.before_compile) options_.before_compile(why_none_fits(source, call));
    call.specialization = compile(source, signature, arguments, &example);
    call.symbols = call.specialization->guards().traced_symbols();
    if (!call.specialization->settings_hold()) {
      throw ArgumentError("a setting changed while a function that reads it was being compiled");
    }
  } while (call.arguments.compact_unexpected_caches(*call.specialization->executable()));
  return call;
}

bool Program::find(const Source& source, BoundCall& call) {
  call.specialization = specializations_.find(source.key, [&](const Specialization& candidate) {
    std::optional<Sizes> symbols = candidate.match(call.arguments.arrays, call.measured);
    if (!symbols) return false;
    call.symbols = *std::move(symbols);
    const std::optional<DeviceChoice>& scope = scoped_device();
    if (!scope && !is_any_gpu_open()) return candidate.device_key() == usual_device_key_;
    const auto of_state = [&] { return candidate.device_of_state(); };
    return choose_device(scope, call.arguments.tensors(), of_state).key() == candidate.device_key();
  });
  return call.specialization != nullptr;
}

std::string Program::why_none_fits(const Source& source, const BoundCall& call) {
  std::string why = compile_count_ == 0
                        ? "its form depends on its inputs"
                        : "the call gives other inputs, or a sequence of a new length";
  specializations_.find(source.key, [&](const Specialization& earlier) {
    earlier.guards().match(call.arguments.arrays, call.measured, &why);
    return false;
  });
  return why;
}

template <class Action>
auto Program::with_restarts(const Source& source, const Tensors& arguments, const Action& action) {
  std::vector<std::shared_ptr<const Specialization>> tried;
  std::exception_ptr failure;
  MeasuredSizes measured;
  while (true) {
    BoundCall call = bind(source, arguments, measured);
    // The rounds of one loop may need different specialisations, and then none will do.
    if (contains(tried, call.specialization)) std::rethrow_exception(failure);
    try {
      return action(call);
    } catch (const BrokenAssumption& error) {
      if (!source.may_restart) throw;
      failure = std::current_exception();
      tried.push_back(call.specialization);
      // What earlier attempts found still holds, and this one may have had no symbol for it.
      MeasuredSizes found = call.specialization->guards().by_origin(error.measured);
      found.merge(measured);
      measured = std::move(found);
    }
  }
}

/// A size stays fixed as long as all calls with these element types and ranks have agreed on it.
Signature Program::infer_signature(std::string_view key, std::span<const Array> arguments) {
  Signature latest;
  specializations_.find(key, [&](const Specialization& earlier) {
    if (has_types_and_ranks_of(earlier.signature(), arguments)) latest = earlier.signature();
    return false;
  });
  int symbols = 0;
  return map_each(sequence(0, count(arguments)), [&](int n) {
    Parameter parameter{text("argument{}", n), arguments[n].type()};
    for (int axis = 0; !latest.empty() && axis < count(parameter.type.shape); ++axis) {
      Expr& size = parameter.type.shape[axis];
      if (size != latest[n].type.shape[axis]) size = axis_symbol(symbols++, parameter.name, axis);
    }
    return parameter;
  });
}

std::shared_ptr<const Specialization> Program::compile(const Source& source, Signature signature,
                                                       const Tensors& arguments,
                                                       const Example* example) {
  const DefaultFloatMode mode;
  const auto choose = [&](Device* of_state) -> NamedPipeline& {
    const DeviceChoice choice = choose_device(scoped_device(), arguments, [&] { return of_state; });
    const auto backend = options_.backend ? options_.backend : backend_for(choice);
    return *pipelines_.try_emplace(choice.key(), backend, threads_, choice.options.strict).first;
  };
  auto added = std::make_shared<const Specialization>(source, std::move(signature), example,
                                                      options_.results, choose);
  specializations_.add(source.key, added);
  ++compile_count_;
  ++total_compilations;
  return added;
}

/// The device that the program or a scope names, or else a GPU that has some of the call's data.
DeviceChoice Program::choose_device(const std::optional<DeviceChoice>& scope,
                                    const Tensors& arguments,
                                    const std::function<Device*()>& of_state) const {
  const DeviceOptions& own = options_.jit.device_options;
  if (options_.backend) return {"", own};
  DeviceChoice choice = scope.value_or(DeviceChoice());
  choice.options.strict |= own.strict;
  choice.options.allow_tf32 |= own.allow_tf32;
  choice.options.allow_bfloat16 |= own.allow_bfloat16;
  choice.options.cuda_graphs &= own.cuda_graphs;
  choice.options.native_random |= own.native_random;
  if (own.allow_tf32_in_convolutions) {
    choice.options.allow_tf32_in_convolutions = own.allow_tf32_in_convolutions;
  }
  if (options_.jit.device) choice.name = *options_.jit.device;
  if (!choice.name.empty()) return choice;
  Device* of_arguments = device_holding(arguments);
  choice.name = name_of(of_arguments != nullptr ? of_arguments : of_state());
  return choice;
}

std::shared_ptr<const Executable> Program::compile_ahead(const Source& source) {
  const Signature signature = source.declared_signature();
  if (std::ranges::any_of(signature, &Parameter::has_any_rank)) return nullptr;
  const CompileLock lock(*this);
  try {
    return compile(source, signature, {}, nullptr)->executable();
  } catch (const NeedsExample&) {
    return nullptr;
  }
}

detail::KeyedResults Program::run(const Source& source, const Tensors& arguments,
                                  std::optional<int> threads,
                                  const detail::ResultAllocator& allocate) {
  const auto run_bound = [&](BoundCall& call) -> detail::KeyedResults {
    const Specialization& chosen = *call.specialization;
    std::vector<Array> placed;
    if (allocate) placed = chosen.place_results(call.arguments.arrays, call.symbols, allocate);
    return {chosen.run(std::move(call.arguments), call.symbols,
                       threads ? choose_thread_count(threads) : threads_, kv_caches_,
                       std::move(placed)),
            chosen.attachment()};
  };
  return reporting_exhaustion([&] { return with_restarts(source, arguments, run_bound); });
}

std::string Program::explain(const Source& source, const Tensors& arguments) {
  return reporting_exhaustion([&] {
    const BoundCall call = bind(source, arguments);
    return describe(*call.specialization->executable(), call.symbols, threads_);
  });
}

int64_t Program::peak_memory(const Source& source, const Tensors& arguments) {
  return reporting_exhaustion([&] {
    const BoundCall call = bind(source, arguments);
    return call.specialization->executable()->peak_memory(call.symbols, threads_);
  });
}

std::vector<KernelProfile> Program::profile(const Source& source, const Tensors& arguments) {
  return reporting_exhaustion([&] {
    // This compacts any KV cache, which the run then does not append to.
    eval(arguments);
    return with_restarts(source, arguments, [&](const BoundCall& call) {
      const Tensors operands = call.specialization->operands(arguments);
      return profile_steps(*call.specialization->executable(), map_each(operands, stored_array_of),
                           call.symbols, threads_);
    });
  });
}

void Program::forget(std::string_view prefix) { specializations_.take(prefix); }

void Program::redirect(std::string_view prefix, const std::string& new_prefix,
                       const detail::Redirections& redirections) {
  for (const auto& [from, to] : redirections) {
    if (from.is_frozen()) throw ArgumentError("redirect: a frozen variable is part of the program");
    if (type_of(from.value()) != type_of(to.value())) {
      fail<ArgumentError>("redirect: {} cannot stand in for {}", type_of(to.value()),
                          type_of(from.value()));
    }
  }
  // Each specialisation is copied rather than changed, since other threads may be running it.
  for (const auto& [key, old] : specializations_.take(prefix)) {
    auto redirected = std::make_shared<Specialization>(*old);
    redirected->redirect(redirections);
    specializations_.add(new_prefix + key.substr(prefix.size()), std::move(redirected));
  }
}

int64_t compile_count() { return total_compilations; }

}  // namespace plait
