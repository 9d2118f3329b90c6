#include "program/specialization.h"

#include "base/narrow_types.h"
#include "graph/traversal.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

using Lock = std::unique_lock<std::mutex>;

/// Whether nothing but `tensor` can see its elements.
bool is_unshared(const Tensor& tensor) {
  const auto& weight = as<Constant>(tensor)->weight;
  return Node::is_sole_owner(tensor) && weight.use_count() == 1 && !weight->is_borrowed &&
         tensor.dtype() != DType::String;
}

/// Locks a variable whose memory a call may overwrite, so that no thread sees it half written.
/// `operand` and `array` are the call's own references to its value, of which it gives up the
/// first.
Lock claim_memory(const Variable& variable, Tensor& operand, const Array& array) {
  Variable::Cell& cell = Variable::Cell::of(variable);
  Lock lock(cell.mutex, std::try_to_lock);
  if (!lock || !same(cell.value, operand)) return {};
  operand = {};
  if (is_unshared(cell.value) && array.memory.use_count() == 2) return lock;
  operand = cell.value;
  return {};
}

/// A KV cache has gaps, which no guard on its values would know about, and special types are stored
/// in other shapes.
bool may_grow_caches(const Tensors& inputs, const ArgumentGuards& guards) {
  const auto is_special = [](const Tensor& input) {
    return is_complex(input.dtype()) || input.dtype() == DType::String || is_packed(input.dtype());
  };
  return std::ranges::none_of(inputs, is_special) && !guards.reads_open_arguments();
}

}  // namespace

int position_among(const Variables& variables, const Variable& wanted) {
  const auto is_it = [&](const Variable& variable) { return variable.is(wanted); };
  return static_cast<int>(std::ranges::find_if(variables, is_it) - variables.begin());
}

void bind_constants(Staged& staged, bool freezes_state) {
  const Variables read = std::exchange(staged.read, {});
  const Tensors values =
      joined(map_each(read, std::mem_fn(&Variable::value)), std::exchange(staged.captured, {}));
  eval(values);
  const int argument_count = count(staged.function.inputs) - count(values);
  Tensors kept = part(staged.function.inputs, 0, argument_count);
  Renaming weights;
  for (int n = 0; n < count(values); ++n) {
    const Tensor& placeholder = staged.function.inputs[argument_count + n];
    if (n < count(read) &&
        (!freezes_state || position_among(staged.assigned, read[n]) < count(staged.assigned))) {
      staged.read.push_back(read[n]);
    } else if (placeholder.dtype() == DType::String) {
      staged.captured.push_back(values[n]);
    } else {
      // Under the same serial, what is folded from it serves every function that captures it.
      const Tensor weight = constant(stored_array_of(values[n]));
      as<Constant>(weight)->weight->serial = as<Constant>(values[n])->weight->serial;
      weights.set({placeholder}, {weight});
      continue;
    }
    kept.push_back(placeholder);
  }
  if (kept.size() == staged.function.inputs.size()) return;
  staged.function = {kept, with_renamed_inputs(staged.function, weights).outputs};
}

Specialization::Specialization(const Source& source, Signature signature, const Example* example,
                               const ResultOptions& results,
                               const std::function<NamedPipeline&(Device*)>& choose) {
  SourceTrace traced;
  const auto build = [&](Tracer& tracer) {
    traced = source.trace(tracer);
    return traced.staged.function.outputs;
  };
  const Trace trace = trace_graph(signature, build, example);
  guards_ = ArgumentGuards(std::move(signature), trace);
  attachment_ = std::move(traced.attachment);
  staged_ = std::move(traced.staged);
  eval(staged_.captured);
  device_of_constants_ = device_holding(staged_.captured);
  bind_constants(staged_);
  const Function graph = route_outputs(std::exchange(staged_.function, {}), results.own_memory);
  CompileOptions options{
      .requirements = trace.requirements,
      .donations = donations_of_state(),
      .grows_caches = results.may_grow && may_grow_caches(graph.inputs, guards_)};
  for (const auto& [argument, result] : traced.donated_arguments) {
    options.donations.push_back({argument, routes_[result].position, traced.writes_at_once});
  }
  auto& [device_key, pipeline] = choose(device_of_state());
  device_key_ = device_key;
  executable_ = pipeline.compile(graph, trace.guards, options);
}

Function Specialization::route_outputs(const Function& function, bool results_own_memory) {
  const int first_routed = staged_.effect_count + (results_own_memory ? staged_.result_count : 0);
  Function routed{function.inputs, part(function.outputs, 0, first_routed)};
  for (int n = staged_.effect_count; n < first_routed; ++n) {
    routes_.push_back({Route::Kind::Output, n});
  }
  TensorMap<Route> known;
  for (int n = 0; n < count(function.inputs); ++n) {
    known.emplace(function.inputs[n], Route{Route::Kind::Operand, n});
  }
  for (const Tensor& output : part(function.outputs, first_routed, count(function.outputs))) {
    if (as<Constant>(output) != nullptr) {
      known.emplace(output, Route{Route::Kind::Fixed, 0, output});
    }
    const auto [entry, is_new] =
        known.emplace(output, Route{Route::Kind::Output, count(routed.outputs)});
    if (is_new) routed.outputs.push_back(output);
    routes_.push_back(entry->second);
  }
  return routed;
}

std::vector<Donation> Specialization::donations_of_state() const {
  std::vector<Donation> donations;
  for (int n = 0; n < count(staged_.assigned); ++n) {
    const Route& route = routes_[staged_.result_count + n];
    const int operand = count(signature()) + position_among(staged_.read, staged_.assigned[n]);
    const auto passes_on = [&](const Route& other) {
      return other.kind == Route::Kind::Operand && other.position == operand;
    };
    if (route.kind == Route::Kind::Output && std::ranges::none_of(routes_, passes_on) &&
        std::ranges::count(donations, route.position, &Donation::output) == 0) {
      donations.push_back({operand, route.position});
    }
  }
  return donations;
}

Device* Specialization::device_of_state() const {
  if (device_of_constants_ != nullptr || !is_any_gpu_open()) return device_of_constants_;
  for (const Variable& variable : staged_.read) {
    if (Device* device = device_holding({variable.value()})) return device;
  }
  return nullptr;
}

std::optional<Sizes> Specialization::match(std::span<const Array> arguments,
                                           const MeasuredSizes& measured) const {
  if (!settings_hold() || std::ranges::any_of(staged_.read, &Variable::is_frozen))
    return std::nullopt;
  return guards_.match(arguments, measured, nullptr);
}

bool Specialization::settings_hold() const {
  return std::ranges::all_of(staged_.settings, [](const auto& read) {
    return Setting::Cell::of(read.first).value == read.second;
  });
}

Tensors Specialization::operands(const Tensors& arguments) const {
  Tensors all;
  Tensors lazy;
  all.reserve(arguments.size() + staged_.read.size() + staged_.captured.size());
  all.insert(all.end(), arguments.begin(), arguments.end());
  for (const Variable& variable : staged_.read) {
    if (as<Constant>(all.emplace_back(variable.value())) == nullptr) lazy.push_back(all.back());
  }
  // The arguments are left alone, since computing a KV cache would copy it.
  eval(lazy);
  return joined(std::move(all), staged_.captured);
}

void Specialization::append_state(const Tensors& operands, std::vector<Array>& arrays) const {
  for (int n = count(arrays); n < count(operands); ++n) {
    arrays.push_back(stored_array_of(operands[n]));
  }
  Device* device = executable_->device();
  for (int n = 0; device != nullptr && n < count(staged_.read); ++n) {
    const int position = count(signature()) + n;
    if (arrays[position].device == device ||
        position_among(staged_.assigned, staged_.read[n]) < count(staged_.assigned)) {
      continue;
    }
    const uint64_t serial = as<Constant>(operands[position])->weight->serial;
    const std::scoped_lock lock(copies_->mutex);
    auto& [original, copy] = copies_->arrays[position];
    if (!copy.memory || original != serial) copy = arrays[position].on(device);
    original = serial;
    arrays[position] = copy;
  }
}

std::vector<Array> Specialization::place_results(std::span<const Array> arguments,
                                                 const Sizes& symbols,
                                                 const detail::ResultAllocator& allocate) const {
  const Plan& plan = executable_->plan();
  std::vector<Array> outputs(plan.outputs.size());
  const Device* device = executable_->device();
  for (const Donation& donation : plan.donations) {
    if (donation.input >= count(arguments) || !donation.is_partial) continue;
    const Array& argument = arguments[donation.input];
    // A device reports a failure only at the end of a call, so it takes no write that must wait.
    const bool may_write = device == nullptr ? argument.is_aligned()
                                             : donation.is_carried && argument.device == device;
    if (may_write) outputs[donation.output] = argument;
  }
  if (device != nullptr) return outputs;
  const auto is_bound = [&](const Expr& size) { return symbols_needed(size) <= count(symbols); };
  const int first = staged_.effect_count;
  const auto shapes = map_each(sequence(first, first + staged_.result_count), [&](int n) {
    const Shape& shape = plan.output_types[n].shape;
    const bool is_wanted = !outputs[n].memory && std::ranges::all_of(shape, is_bound);
    return is_wanted ? std::optional(evaluate(shape, symbols)) : std::nullopt;
  });
  const std::vector<std::span<std::byte>> memory = allocate(shapes);
  for (int n = 0; n < count(shapes); ++n) {
    if (!shapes[n] || memory.at(n).empty()) continue;
    outputs[first + n] =
        Array::unaligned_view_of(plan.output_types[first + n].dtype, *shapes[n], memory[n]);
  }
  return outputs;
}

Tensors Specialization::run(CallArguments arguments, const Sizes& symbols, int threads,
                            GrowingCaches& caches, std::vector<Array> placed) const {
  poll_cancellation();
  std::optional<UpdateLock> updating;
  if (!staged_.assigned.empty()) updating.emplace(staged_.assigned);
  std::ranges::for_each(staged_.assigned, check_assignable);
  Tensors given = operands(arguments.tensors());
  const KvStorages grown = caches.make_room(*executable_, arguments, symbols, placed);
  std::vector<Array>& inputs = arguments.arrays;
  append_state(given, inputs);
  Device* device = executable_->device();
  const auto variable_of = [&](const Donation& donation) -> const Variable& {
    return staged_.read[donation.input - count(signature())];
  };
  std::vector<Lock> locks;
  std::vector<Donation> claimed;
  // The steps before this poll for signals, whose handlers may read the variables.
  const auto donate = [&](std::span<Array> reused) {
    for (const Donation& donation : executable_->plan().donations) {
      Tensor& old = given[donation.input];
      if (donation.input < count(signature()) || stored_array_of(old).device != device) continue;
      Lock lock = claim_memory(variable_of(donation), old, inputs[donation.input]);
      if (!lock) continue;
      reused[donation.output] = inputs[donation.input];
      locks.push_back(std::move(lock));
      claimed.push_back(donation);
    }
  };
  std::vector<Array> arrays = executable_->run(
      inputs, symbols, {.threads = threads, .donate = std::cref(donate)}, std::move(placed));
  if (!staged_.assigned.empty() && device != nullptr && device->may_fail_midway()) {
    device->synchronize();
  }
  const Tensors outputs = caches.to_tensors(executable_->plan(), std::move(arrays), symbols, grown);
  for (const Donation& donation : claimed) {
    Variable::Cell::of(variable_of(donation)).value = outputs[donation.output];
  }
  locks.clear();
  return commit(given, outputs);
}

Tensors Specialization::commit(const Tensors& operands, const Tensors& outputs) const {
  Tensors values = map_each(routes_, [&](const Route& route) {
    if (route.kind == Route::Kind::Fixed) return route.fixed;
    return (route.kind == Route::Kind::Output ? outputs : operands)[route.position];
  });
  const std::span<Tensor> states = std::span(values).subspan(staged_.result_count);
  for (Tensor& state : states) state = unborrowed(state);
  for (int n = 0; n < count(states); ++n) {
    Variable::Cell& cell = Variable::Cell::of(staged_.assigned[n]);
    const std::scoped_lock lock(cell.mutex);
    std::swap(cell.value, states[n]);
  }
  for (const auto& [setting, value] : staged_.changed_settings) setting.set(value);
  values.resize(staged_.result_count);
  return values;
}

void Specialization::redirect(const detail::Redirections& redirections) {
  for (Variables* variables : {&staged_.read, &staged_.assigned}) {
    for (Variable& variable : *variables) {
      const auto is_it = [&](const auto& pair) { return pair.first.is(variable); };
      const auto found = std::ranges::find_if(redirections, is_it);
      if (found != redirections.end()) variable = found->second;
    }
  }
}

}  // namespace plait
