#include "base/containers.h"
#include "base/text.h"
#include "runtime/builtins/externs.h"
#include "runtime/execution/executable.h"

namespace plait {
namespace {

using Arrays = std::vector<Array>;

int64_t only_integer(const Array& array) {
  return (array.device == nullptr ? array.at(0) : array.on(nullptr).at(0)).integer();
}

void clear(const Array& array) {
  const std::span bytes(array.data(), array.bytes().size());
  if (array.device != nullptr && !bytes.empty()) return array.device->clear(bytes);
  std::ranges::fill(bytes, std::byte{0});
}

/// Whether a nested plan may be given the same memory for an output and the input that it replaces.
bool overwrites_input(const Executable& body, int output) {
  return std::ranges::count(body.plan().donations, output, &Donation::output) > 0;
}

struct HostStepRunner {
  void operator()(const ExternStep& call) const {
    Arrays all = joined(reads, writes);
    for (int n = 0; n < count(all); ++n) {
      all[n].dtype = call.types[n].dtype;
      all[n].sizes = evaluate(call.types[n].shape, workspace.symbols());
    }
    if (device == nullptr) {
      // A host function casts its operands to typed pointers, and an input may lie at any address.
      for (Array& operand : std::span(all).first(reads.size())) operand = operand.aligned();
      return invoke(call, all);
    }
    if (!is_fallback) return invoke_for_effect(call, all);
    const Sizes bytes = map_each(all, [](const Array& array) { return std::ssize(array.bytes()); });
    workspace.copies().run(position, workspace.arguments.data(), bytes,
                           [&](std::byte* const* near) {
                             for (Array& array : all)
                               array = {array.dtype, array.sizes, Memory(Memory(), *near++)};
                             invoke(call, all);
                           });
  }

  void invoke(const ExternStep& call, std::span<const Array> all) const {
    const auto function = FunctionRegistry<HostFunction>::get().find(call.name);
    const ScopedValue<int> threads(host_function_threads, options.threads);
    (*function)(all.first(reads.size()), all.last(writes.size()), call.attributes);
  }

  /// A step that is there for its effect counts as the device's own, so its operands lie there.
  void invoke_for_effect(const ExternStep& call, const Arrays& all) const {
    const Arrays near = map_each(all, [](const Array& array) { return array.on(nullptr); });
    invoke(call, near);
    for (int n = count(reads); n < count(all); ++n) copy_elements(near[n], all[n]);
  }

  void operator()(const BranchStep& /*branch*/) {
    const int64_t chosen = only_integer(reads[0]);
    if (chosen < 0 || chosen >= count(nested)) fail_index(chosen, count(nested), "");
    Arrays results = writes;
    for (int n = 0; n < count(writes); ++n) {
      const bool is_operand = std::ranges::count(reads, writes[n].data(), &Array::data) > 0;
      if (is_operand && !overwrites_input(*nested[chosen], n)) results[n] = spare_for(writes[n]);
    }
    runner_of(chosen).run(std::span(reads).subspan(1), results);
    deliver(results);
  }

  /// The first round reads the initial values and writes the loop's results. Later rounds overwrite
  /// a result in place where the body can, and else alternate between it and a spare buffer.
  void operator()(const WhileStep& loop) const {
    const Arrays spare = map_each(sequence(0, loop.carried), [&](int n) {
      return overwrites_input(*nested[1], n) ? writes[n] : spare_for(writes[n]);
    });
    const int64_t rounds = loop.bound ? evaluate(*loop.bound, workspace.symbols()) : -1;
    const Sizes row_bytes = map_each(part(writes, loop.carried), [&](const Array& stack) {
      if (!loop.is_counted) clear(stack);
      return std::ssize(stack.bytes()) / std::max<int64_t>(rounds, 1);
    });
    Arrays current = reads;
    Arrays next = writes;
    Array truth = spare_for({DType::Bool, {}, {}});
    NestedRunner condition = runner_of(0);
    NestedRunner body = runner_of(1);
    for (int64_t round = 0; round != rounds; ++round) {
      if (!loop.is_counted) {
        condition.run(current, {&truth, 1});
        if (only_integer(truth) == 0) break;
      }
      for (int n = 0; n < count(writes); ++n) {
        std::byte* place = writes[n].data();
        if (n >= loop.carried) {
          place += round * row_bytes[n - loop.carried];
        } else if (current[n].data() == place) {
          place = spare[n].data();
        }
        next[n].memory = Memory(Memory(), place);
      }
      body.run(current, next);
      for (int n = 0; n < loop.carried; ++n) current[n].memory = next[n].memory;
    }
    deliver(std::span(current).first(loop.carried));
  }

  NestedRunner runner_of(int64_t number) const {
    return {*nested[number], workspace.symbols(), options};
  }

  Array spare_for(const Array& array) const {
    return {array.dtype, array.sizes, allocate_on(device, std::ssize(array.bytes())), device};
  }

  /// Copies the step's first results to their buffers, unless they lie there.
  void deliver(std::span<const Array> results) const {
    for (int n = 0; n < count(results); ++n) {
      if (results[n].data() != writes[n].data()) copy_elements(results[n], writes[n]);
    }
  }

  void operator()(const BindStep& bind) const {
    const int64_t size = only_integer(reads[0]);
    if (size < 0) fail<ArgumentError>("a size that was computed from data is negative: {}", size);
    workspace.bind(bind.symbol, size);
    copy_elements(reads[0], writes[0]);
    for (const Guard& requirement : bind.requirements) {
      if (requirement.holds(workspace.symbols())) continue;
      fail<BrokenAssumption>("a size that depends on data came out as {}, but the program needs {}",
                             size, requirement);
    }
    workspace.start_segment();
  }

  void operator()(const InPlaceConcatStep& /*concat*/) const {}

  const std::vector<std::shared_ptr<const Executable>>& nested;
  Device* device;
  Workspace& workspace;
  const RunOptions& options;
  Arrays reads;
  Arrays writes;
  int position;
  bool is_fallback;
};

}  // namespace

void run_host_step(const Executable& executable, int position, Workspace& workspace,
                   const RunOptions& options) {
  const Step& step = executable.plan().steps[position];
  if (std::holds_alternative<InPlaceConcatStep>(*step.host)) return;
  // What a failed check has spoiled must not decide anything, nor reach a user's function.
  workspace.await_checks();
  auto argument = workspace.arguments.begin();
  const auto view = [&](int buffer) {
    const TensorType& type = executable.plan().buffers[buffer].type;
    return Array{type.dtype, evaluate(type.shape, workspace.symbols()),
                 Memory(Memory(), *argument++), executable.device()};
  };
  HostStepRunner runner{
      executable.nested(position), executable.device(),         workspace, options,
      map_each(step.reads, view),  map_each(step.writes, view), position,  !step.fallback.empty()};
  try {
    std::visit(runner, *step.host);
  } catch (BrokenAssumption& error) {
    for (const Step& earlier : std::span(executable.plan().steps).first(position + 1)) {
      const auto* bind = earlier.host ? std::get_if<BindStep>(&*earlier.host) : nullptr;
      if (bind != nullptr) error.measured.emplace(bind->symbol, workspace.symbols()[bind->symbol]);
    }
    throw;
  }
}

std::vector<int> double_buffered(const Executable& executable, int position) {
  const Step& step = executable.plan().steps[position];
  const auto& nested = executable.nested(position);
  const auto* loop = step.host ? std::get_if<WhileStep>(&*step.host) : nullptr;
  std::vector<int> buffers;
  for (int n = 0; n < (loop != nullptr ? loop->carried : count(step.writes)); ++n) {
    const auto copies = [&](const auto& body) { return !overwrites_input(*body, n); };
    if (loop != nullptr
            ? copies(nested[1])
            : contains(step.reads, step.writes[n]) && std::ranges::any_of(nested, copies)) {
      buffers.push_back(step.writes[n]);
    }
  }
  return buffers;
}

}  // namespace plait
