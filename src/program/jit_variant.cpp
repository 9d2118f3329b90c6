#include "program/jit_variant.h"

#include "graph/traversal.h"
#include "runtime/threads/cancellation.h"
#include "trace/staging.h"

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

}  // namespace

JitVariant::JitVariant(const TensorFunction& function, Signature signature,
                       std::span<const Array> arguments,
                       const std::function<Pipeline&(Device*)>& choose)
    : signature_(std::move(signature)) {
  const Example example{arguments, bind_symbols(signature_, arguments)};
  symbol_count_ = count(example.symbols);
  Staged staged;
  const auto build = [&](Tracer& tracer) {
    staged = stage(tracer.inputs(), function, {.reads_variables_afresh = true});
    return staged.function.outputs;
  };
  const Trace trace = trace_graph(signature_, build, &example);
  CompileOptions options{.requirements = trace.requirements};
  settings_ = staged.settings;
  changed_settings_ = staged.changed_settings;
  read_ = staged.read;
  assigned_ = staged.assigned;

  // Captured tensors cannot change, so they become weights. Strings need an owner, and get this.
  eval(staged.captured);
  device_of_captures_ = device_holding(staged.captured);
  Pipeline& pipeline = choose(device_of_state());
  const int first_captured = count(signature_) + count(read_);
  Function graph{part(staged.function.inputs, 0, first_captured), {}};
  Renaming weights;
  for (int n = 0; n < count(staged.captured); ++n) {
    const Tensor& placeholder = staged.function.inputs[first_captured + n];
    if (placeholder.dtype() == DType::String) {
      strings_.push_back(staged.captured[n]);
      graph.inputs.push_back(placeholder);
    } else {
      // Under the same serial, what is prepared from it serves every function that captures it.
      const Tensor weight = constant(stored_array_of(staged.captured[n]));
      as<Constant>(weight)->weight->serial = as<Constant>(staged.captured[n])->weight->serial;
      weights.set({placeholder}, {weight});
    }
  }
  graph.outputs = with_renamed_inputs(staged.function, weights).outputs;
  graph = route_outputs(graph, staged.effect_count);

  for (int n = 0; n < count(assigned_); ++n) {
    const Source& source = sources_[staged.result_count + n];
    const auto old =
        std::ranges::find_if(read_, [&](const Variable& read) { return read.is(assigned_[n]); });
    const int operand = count(signature_) + static_cast<int>(old - read_.begin());
    const auto passes_on = [&](const Source& other) {
      return other.kind == Source::Kind::Operand && other.position == operand;
    };
    const auto is_taken = [&](const Donation& update) { return update.output == source.position; };
    if (source.kind == Source::Kind::Output && std::ranges::none_of(sources_, passes_on) &&
        std::ranges::none_of(options.updates, is_taken)) {
      options.updates.push_back({operand, source.position});
    }
  }
  executable_ = pipeline.compile(graph, trace.guards, options);
}

Device* JitVariant::device_of_state() const {
  if (device_of_captures_ != nullptr || !is_any_gpu_open()) return device_of_captures_;
  for (const Variable& variable : read_) {
    if (Device* device = device_holding({variable.value()})) return device;
  }
  return nullptr;
}

std::vector<Array> JitVariant::arrays_for(const Tensors& operands) const {
  std::vector<Array> arrays = map_each(operands, stored_array_of);
  Device* device = executable_->device();
  for (int n = 0; device != nullptr && n < count(read_); ++n) {
    const int position = count(signature_) + n;
    const auto is_it = [&](const Variable& other) { return other.is(read_[n]); };
    if (arrays[position].device == device || std::ranges::any_of(assigned_, is_it)) continue;
    const uint64_t serial = as<Constant>(operands[position])->weight->serial;
    const std::scoped_lock lock(copies_->mutex);
    auto& [original, copy] = copies_->arrays[position];
    if (!copy.memory || original != serial) copy = arrays[position].on(device);
    original = serial;
    arrays[position] = copy;
  }
  return arrays;
}

Function JitVariant::route_outputs(const Function& function, int effect_count) {
  Function routed{function.inputs, part(function.outputs, 0, effect_count)};
  TensorMap<Source> known;
  for (int n = 0; n < count(function.inputs); ++n) {
    known.emplace(function.inputs[n], Source{Source::Kind::Operand, n});
  }
  for (const Tensor& output : part(function.outputs, effect_count, count(function.outputs))) {
    if (as<Constant>(output) != nullptr) {
      known.emplace(output, Source{Source::Kind::Fixed, 0, output});
    }
    const auto [entry, is_new] =
        known.emplace(output, Source{Source::Kind::Output, count(routed.outputs)});
    if (is_new) routed.outputs.push_back(output);
    sources_.push_back(entry->second);
  }
  return routed;
}

std::optional<Sizes> JitVariant::match(const Tensors& arguments) const {
  if (arguments.size() != signature_.size()) return std::nullopt;
  Sizes symbols(symbol_count_);
  for (int n = 0; n < count(arguments); ++n) {
    const TensorType& given = type_of(arguments[n]);
    const TensorType& expected = signature_[n].type;
    if (given.dtype != expected.dtype || given.shape.size() != expected.shape.size()) {
      return std::nullopt;
    }
    for (int axis = 0; axis < count(given.shape); ++axis) {
      if (const Atom* symbol = expected.shape[axis].atom()) {
        symbols[symbol->id] = given.shape[axis].offset();
      } else if (expected.shape[axis].offset() != given.shape[axis].offset()) {
        return std::nullopt;
      }
    }
  }
  for (const auto& [setting, value] : settings_) {
    if (Setting::Cell::of(setting).value != value) return std::nullopt;
  }
  if (std::ranges::any_of(read_, &Variable::is_frozen)) return std::nullopt;
  const auto holds = [&](const Guard& guard) { return guard.holds(symbols); };
  if (!std::ranges::all_of(executable_->plan().guards, holds)) return std::nullopt;
  return symbols;
}

Tensors JitVariant::operands(const Tensors& arguments) const {
  Tensors operands;
  operands.reserve(arguments.size() + read_.size() + strings_.size());
  operands.insert(operands.end(), arguments.begin(), arguments.end());
  for (const Variable& variable : read_) operands.push_back(variable.value());
  operands.insert(operands.end(), strings_.begin(), strings_.end());
  eval(operands);
  return operands;
}

Tensors JitVariant::run(const Tensors& arguments, const Sizes& symbols, int threads) const {
  poll_cancellation();
  std::optional<UpdateLock> updating;
  if (!assigned_.empty()) updating.emplace(assigned_);
  std::ranges::for_each(assigned_, check_assignable);
  Tensors given = operands(arguments);
  const std::vector<Array> inputs = arrays_for(given);
  std::vector<Lock> locks;
  std::vector<Donation> claimed;
  // The steps before this poll for signals, whose handlers may read the variables.
  const auto donate = [&](std::span<Array> reused) {
    for (const Donation& update : executable_->plan().donations) {
      if (stored_array_of(given[update.input]).device != executable_->device()) continue;
      const Variable& variable = read_[update.input - count(arguments)];
      Lock lock = claim_memory(variable, given[update.input], inputs[update.input]);
      if (!lock) continue;
      reused[update.output] = inputs[update.input];
      locks.push_back(std::move(lock));
      claimed.push_back(update);
    }
  };
  std::vector<Array> arrays =
      executable_->run(inputs, symbols, {.threads = threads, .donate = std::cref(donate)});
  Device* device = executable_->device();
  if (!assigned_.empty() && device != nullptr && device->may_fail_midway()) device->synchronize();
  Tensors outputs;
  outputs.reserve(arrays.size());
  for (Array& array : arrays) outputs.push_back(constant(std::move(array)));
  for (const Donation& update : claimed) {
    Variable::Cell::of(read_[update.input - count(arguments)]).value = outputs[update.output];
  }
  locks.clear();

  Tensors values = map_each(sources_, [&](const Source& source) {
    if (source.kind == Source::Kind::Fixed) return source.fixed;
    return (source.kind == Source::Kind::Output ? outputs : given)[source.position];
  });
  const int result_count = count(values) - count(assigned_);
  for (Tensor& state : std::span(values).subspan(result_count)) state = unborrowed(state);
  for (int n = 0; n < count(assigned_); ++n) {
    Variable::Cell& cell = Variable::Cell::of(assigned_[n]);
    const std::scoped_lock lock(cell.mutex);
    std::swap(cell.value, values[result_count + n]);
  }
  for (const auto& [setting, value] : changed_settings_) setting.set(value);
  values.resize(result_count);
  return values;
}

void JitVariant::redirect(const Variable& from, const Variable& to) {
  for (Variables* variables : {&read_, &assigned_}) {
    std::ranges::replace_if(
        *variables, [&](const Variable& variable) { return variable.is(from); }, to);
  }
}

}  // namespace plait
