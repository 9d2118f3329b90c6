#include "runtime/execution/host_steps.h"

#include "base/containers.h"
#include "base/text.h"
#include "runtime/builtins/externs.h"

namespace plait {
namespace {

using Arrays = std::vector<Array>;

int64_t only_integer(const Array& array) { return array.on(nullptr).at(0).integer(); }

void clear(const Array& array) {
  const std::span bytes(array.data(), array.bytes().size());
  if (array.device != nullptr && !bytes.empty()) return array.device->clear(bytes);
  std::ranges::fill(bytes, std::byte{0});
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
    find_host_function(call.name)(all.first(reads.size()), all.last(writes.size()),
                                  call.attributes);
  }

  /// Such a step counts as the device's own, so it finds its operands there.
  void invoke_for_effect(const ExternStep& call, const Arrays& all) const {
    const Arrays near = map_each(all, [](const Array& array) { return array.on(nullptr); });
    invoke(call, near);
    for (int n = count(reads); n < count(all); ++n) copy_elements(near[n], all[n]);
  }

  void operator()(const BranchStep& /*branch*/) {
    const int64_t chosen = only_integer(reads[0]);
    if (chosen < 0 || chosen >= count(nested)) fail_index(chosen, count(nested), "");
    nested[chosen]->run_into(std::span(reads).subspan(1), writes, workspace.symbols(), options);
  }

  /// Each round reads one set of buffers and writes the other.
  void operator()(const WhileStep& loop) const {
    Arrays spare = part(writes, 0, loop.carried);
    for (Array& array : spare) array.memory = allocate_on(device, std::ssize(array.bytes()));
    for (const Array& stack : part(writes, loop.carried, count(writes))) clear(stack);
    Arrays current = reads;
    Arrays next = writes;
    const int64_t rounds = loop.bound ? evaluate(*loop.bound, workspace.symbols()) : -1;
    for (int64_t round = 0; round != rounds && holds(current); ++round) {
      for (int n = 0; n < count(writes); ++n) {
        next[n] = n >= loop.carried ? slice(writes[n], round)
                  : round % 2 == 0  ? writes[n]
                                    : spare[n];
      }
      nested[1]->run_into(current, next, workspace.symbols(), options);
      std::copy_n(next.begin(), loop.carried, current.begin());
    }
    for (int n = 0; n < loop.carried; ++n) {
      if (current[n].data() != writes[n].data()) copy_elements(current[n], writes[n]);
    }
  }

  void operator()(const BindStep& bind) const {
    const int64_t size = only_integer(reads[0]);
    if (size < 0) fail<ArgumentError>("a size that was computed from data is negative: {}", size);
    workspace.bind(bind.symbol, size);
    copy_elements(reads[0], writes[0]);
    for (const Guard& requirement : bind.requirements) {
      if (requirement.holds(workspace.symbols())) continue;
      fail<ArgumentError>("a size that depends on data came out as {}, but the program needs {}",
                          size, requirement);
    }
  }

  void operator()(const InPlaceConcatStep& /*concat*/) const {}

  bool holds(const Arrays& state) const {
    std::byte truth{};
    Array result{DType::Bool,
                 {},
                 device != nullptr ? device->allocate(1) : Memory(Memory(), &truth),
                 device};
    nested[0]->run_into(state, {&result, 1}, workspace.symbols(), options);
    return only_integer(result) != 0;
  }

  static Array slice(const Array& stack, int64_t position) {
    const int64_t bytes = std::ssize(stack.bytes()) / stack.sizes[0];
    return {stack.dtype, {}, Memory(Memory(), stack.data() + position * bytes), stack.device};
  }

  const std::vector<std::shared_ptr<const Executable>>& nested;
  Device* device;
  Workspace& workspace;
  RunOptions options;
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
      executable.nested(position), executable.device(),         workspace, {options.threads},
      map_each(step.reads, view),  map_each(step.writes, view), position,  !step.fallback.empty()};
  std::visit(runner, *step.host);
}

}  // namespace plait
