#include "runtime/execution/executable.h"

#include "base/containers.h"
#include "platform/float_mode.h"
#include "runtime/builtins/boxes.h"
#include "runtime/builtins/strings.h"
#include "runtime/memory/memory_planning.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

/// Whether a plan only queues kernels, and enough of them to repay a recording.
bool is_worth_recording(const Plan& plan) {
  constexpr int fewest_steps = 4;
  const auto needs_host = [](const Step& step) {
    return !step.fallback.empty() ||
           (step.host && !std::holds_alternative<InPlaceConcatStep>(*step.host));
  };
  return count(plan.steps) >= fewest_steps && std::ranges::none_of(plan.steps, needs_host);
}

/// The first step that may overwrite a state, or else the number of steps. A device's steps are
/// queued without waiting, so there it is the first step after the last that binds a symbol.
int first_overwrite(const Plan& plan, bool is_on_device) {
  std::vector<bool> is_state(plan.buffers.size());
  for (const Donation& donation : plan.donations) {
    is_state[plan.outputs[donation.output]] = !donation.is_carried;
  }
  if (is_on_device && contains(is_state, true)) {
    return static_cast<int>(plan.steps.rend() -
                            std::find_if(plan.steps.rbegin(), plan.steps.rend(), binds_a_symbol));
  }
  const auto overwrites = [&](const Step& step) {
    return std::ranges::any_of(step.writes,
                               [&](int buffer) { return is_state[owner_of(plan, buffer)]; });
  };
  return static_cast<int>(std::ranges::find_if(plan.steps, overwrites) - plan.steps.begin());
}

}  // namespace

Executable::Executable(Plan plan, std::vector<StepCode> code, std::vector<Array> constants,
                       Device* device, bool records_launches)
    : plan_(std::move(plan)),
      code_(std::move(code)),
      constants_(std::move(constants)),
      device_(device),
      is_replayed_(records_launches && is_worth_recording(plan_)),
      first_overwrite_(first_overwrite(plan_, device != nullptr)) {
  for (Array& constant : constants_) constant = constant.on(device);
}

std::vector<Array> Executable::run(std::span<const Array> inputs, const Sizes& symbols,
                                   const RunOptions& options, std::vector<Array> outputs) const {
  const StringScope strings;
  const BoxScope left_over;
  outputs.resize(plan_.outputs.size());
  if (first_overwrite_ == 0 && options.donate) options.donate(outputs);
  if (std::ranges::all_of(inputs, [&](const Array& input) { return input.device == device_; })) {
    run_into(inputs, outputs, symbols, options);
  } else {
    const auto fetch = [&](const Array& input) { return input.on(device_); };
    run_into(map_each(inputs, fetch), outputs, symbols, options);
  }
  if (device_ != nullptr) device_->flush();
  if (options.keeps_memory && device_ == nullptr) expect_again(outputs);
  for (Array& output : outputs) {
    if (output.dtype == DType::String) output = with_own_strings(output.on(nullptr));
  }
  return outputs;
}

void Executable::run_into(std::span<const Array> inputs, std::span<Array> outputs,
                          const Sizes& symbols, const RunOptions& options) const {
  const DefaultFloatMode mode;
  // A call that fails drops its workspace, so no later call sees what it left there.
  std::unique_ptr<Workspace> workspace = take_workspace();
  if (plan_.caches.empty()) {
    workspace->start(symbols, options.threads);
  } else {
    workspace->start(open_kv_caches(plan_, inputs, outputs, symbols, options.threads),
                     options.threads);
  }
  // Running out of memory must not come between two writes in place.
  if (first_overwrite_ == 0) allocate_outputs(outputs, plan_.outputs, symbols);
  if (is_replayed_ && !options.after_step) {
    allocate_outputs(outputs, plan_.outputs, symbols);
    workspace->replay(inputs, outputs, [&] { run_steps(inputs, outputs, *workspace, options); });
  } else {
    run_steps(inputs, outputs, *workspace, options);
  }
  workspace->await_checks();
  // Tiled steps with no rows are never launched.
  if (!plan_.tiled.empty()) allocate_outputs(outputs, plan_.outputs, workspace->symbols());
  put_back(std::move(workspace), options.keeps_memory);
}

void Executable::put_back(std::unique_ptr<Workspace> workspace, bool keeps_memory) const {
  workspace->arena().release();
  if (!keeps_memory) workspace->arena().trim();
  const std::scoped_lock lock(mutex_);
  idle_workspaces_.push_back(std::move(workspace));
}

void Executable::run_steps(std::span<const Array> inputs, std::span<Array> outputs,
                           Workspace& workspace, const RunOptions& options) const {
  const auto start_of = [&](int buffer) {
    const PlanBuffer& entry = plan_.buffers[buffer];
    if (entry.role == PlanBuffer::Role::Input) return inputs[entry.position].data();
    if (entry.role == PlanBuffer::Role::Constant) return constants_[entry.position].data();
    if (entry.role == PlanBuffer::Role::Output) return outputs[entry.position].data();
    return workspace.temporary(buffer);
  };
  const auto address = [&](int buffer) {
    if (!plan_.buffers[buffer].parent) return start_of(buffer);
    return start_of(owner_of(plan_, buffer)) + workspace.sub_buffer_offset(buffer);
  };
  std::vector<std::byte*>& arguments = workspace.arguments;
  for (int number = 0; number < workspace.launch_count(); ++number) {
    const int position = workspace.enter(number);
    workspace.set_interruptible(position < first_overwrite_);
    if (position < first_overwrite_) {
      if (workspace.is_poll_due()) poll_cancellation();
    } else if (position == first_overwrite_ && position > 0) {
      if (options.donate) options.donate(outputs);
      allocate_outputs(outputs, plan_.outputs, workspace.symbols());
    }
    const Step& step = plan_.steps[position];
    allocate_outputs(outputs, step.writes, workspace.symbols());
    arguments.clear();
    for (const int buffer : step.reads) arguments.push_back(address(buffer));
    for (const int buffer : step.writes) arguments.push_back(address(buffer));
    if (step.host) {
      run_host_step(*this, position, workspace, options);
    } else {
      workspace.launch(position, kernel(position), arguments.data(), options.spread);
    }
    if (device_ != nullptr) workspace.copies().drop_spent(position);
    if (options.after_step) options.after_step(position, workspace);
  }
}

bool Executable::has_sizes_from_data() const {
  const auto has_them = [](const StepCode& step) {
    return std::ranges::any_of(step.nested, &Executable::has_sizes_from_data);
  };
  return std::ranges::any_of(plan_.steps, binds_a_symbol) || std::ranges::any_of(code_, has_them);
}

/// A nested plan keeps its own working memory, but writes into the buffers of its step.
int64_t Executable::working_memory(const Sizes& symbols, int threads) const {
  if (has_sizes_from_data()) {
    throw UnsupportedError("the memory that this call takes depends on the values of its inputs");
  }
  const Placement placement = place(plan_, symbols, threads);
  int64_t bytes = placement.arena_bytes(threads, device_ != nullptr);
  for (int position = 0; position < count(plan_.steps); ++position) {
    for (const auto& inner : nested(position)) bytes += inner->working_memory(symbols, threads);
    for (const int buffer : double_buffered(*this, position)) bytes += placement.bytes[buffer];
  }
  return bytes;
}

int64_t Executable::peak_memory(const Sizes& symbols, int threads) const {
  int64_t bytes = working_memory(symbols, threads);
  for (const auto& [dtype, shape] : plan_.output_types) {
    bytes += checked_byte_count(dtype, evaluate(shape, symbols));
  }
  return bytes;
}

void Executable::allocate_outputs(std::span<Array> outputs, std::span<const int> buffers,
                                  const Sizes& symbols) const {
  for (const int buffer : buffers) {
    const PlanBuffer& entry = plan_.buffers[owner_of(plan_, buffer)];
    if (entry.role != PlanBuffer::Role::Output || outputs[entry.position].data() != nullptr) {
      continue;
    }
    const TensorType& type = plan_.output_types[entry.position];
    Sizes sizes = evaluate(type.shape, symbols);
    const int64_t bytes = checked_byte_count(type.dtype, sizes);
    Memory memory =
        has_large_outputs_ ? output_allocator_->allocate(bytes) : allocate_on(device_, bytes);
    outputs[entry.position] = {type.dtype, std::move(sizes), std::move(memory), device_};
  }
}

/// What a training step hands on would overflow the CachingAllocator that all programs share.
void Executable::expect_again(std::span<const Array> outputs) const {
  int64_t bytes = 0;
  for (const Array& output : outputs) bytes += std::ssize(output.bytes());
  const bool is_large = bytes > CachingAllocator::shared_capacity / 2;
  if (is_large) output_allocator_->set_capacity(bytes);
  has_large_outputs_ = is_large;
}

void Executable::trim_idle(IdleMemory::Holders& holders) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& workspace : idle_workspaces_) holders.push_back(workspace->arena().trim());
}

std::unique_ptr<Workspace> Executable::take_workspace() const {
  std::unique_lock lock(mutex_);
  if (idle_workspaces_.empty()) {
    lock.unlock();
    return std::make_unique<Workspace>(plan_, device_);
  }
  std::unique_ptr<Workspace> workspace = std::move(idle_workspaces_.back());
  idle_workspaces_.pop_back();
  return workspace;
}

NestedRunner::NestedRunner(const Executable& executable, const Sizes& symbols,
                           const RunOptions& options)
    : executable_(executable),
      symbols_(symbols),
      options_{.threads = options.threads, .nested_times = options.nested_times},
      keeps_workspace_(executable.device() == nullptr &&
                       std::ranges::none_of(executable.plan().steps, binds_a_symbol)) {
  if (options.nested_times == nullptr) return;
  options_.after_step = [this](int step, const Workspace& workspace) {
    if (executable_.device() != nullptr) executable_.device()->synchronize();
    const auto now = std::chrono::steady_clock::now();
    StepTotals& totals = (*options_.nested_times)[{&executable_, step}];
    ++totals.launches;
    totals.seconds += std::chrono::duration<double>(now - std::exchange(last_step_, now)).count();
    totals.floating_point_operations += workspace.work().floating_point_operations;
    totals.bytes += bytes_touched(executable_.plan().steps[step], workspace.placement());
  };
}

NestedRunner::~NestedRunner() {
  if (workspace_) executable_.put_back(std::move(workspace_), /*keeps_memory=*/true);
}

void NestedRunner::run(std::span<const Array> inputs, std::span<Array> outputs) {
  if (options_.after_step) last_step_ = std::chrono::steady_clock::now();
  if (!keeps_workspace_) return executable_.run_into(inputs, outputs, symbols_, options_);
  // A round that fails drops the workspace, as a call does.
  std::unique_ptr<Workspace> workspace = std::move(workspace_);
  if (!workspace) {
    workspace = executable_.take_workspace();
    workspace->start(symbols_, options_.threads);
    workspace->poll_seldom();
  }
  executable_.run_steps(inputs, outputs, *workspace, options_);
  workspace_ = std::move(workspace);
}

}  // namespace plait
