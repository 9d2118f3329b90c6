#include "inspect/report.h"

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "base/containers.h"
#include "base/text.h"
#include "runtime/memory/memory_planning.h"

namespace plait {
namespace {

std::string buffer_name(const Plan& plan, int buffer) {
  const PlanBuffer& entry = plan.buffers[buffer];
  if (entry.role == PlanBuffer::Role::Input) return text("input{}", entry.position);
  if (entry.role == PlanBuffer::Role::Constant) return text("weight{}", entry.position);
  if (entry.role == PlanBuffer::Role::Output) return text("output{}", entry.position);
  return text("value{}", buffer);
}

std::string describe_origins(const std::vector<std::string>& origins) {
  if (origins.size() <= 3) return join(map_each(origins, quote));
  return text("{}, {} more, {}", quote(origins.front()), origins.size() - 2, quote(origins.back()));
}

Declines declines_of(const Executable& executable, int position) {
  const auto& kernel = executable.kernel(position).on_device;
  return kernel ? kernel->declines() : Declines();
}

/// Says whether a step's write to `buffer` goes over an older value, or why a donation went unused.
std::string describe_overwriting(const Plan& plan, const Step& step, int buffer) {
  if (contains(step.reads, buffer)) return "      writes  in place\n";
  for (const Donation& donation : plan.donations) {
    if (plan.outputs[donation.output] != buffer) continue;
    return text("      writes  in place over input{}, unless that is {}\n", donation.input,
                donation.is_carried ? "an initial value, which is copied once" : "shared");
  }
  for (const auto& [donation, reason] : plan.unused_donations) {
    if (plan.outputs[donation.output] != buffer) continue;
    return text("      writes  a new copy of input{}, since {}\n", donation.input, reason);
  }
  return {};
}

std::string describe_step(const Executable& executable, int position) {
  const Plan& plan = executable.plan();
  const Step& step = plan.steps[position];
  std::string lines = text("{:>4}  {}: {}\n", position + 1, step.launch.kernel, step.operations);
  if (!step.origins.empty()) lines += text("      nodes   {}\n", describe_origins(step.origins));
  if (!step.fallback.empty()) lines += text("      runs on the CPU, because {}\n", step.fallback);
  if (const auto [launches, reason] = declines_of(executable, position); launches > 0) {
    lines += text("      was replaced in {} launch{}, because {}\n", launches,
                  launches == 1 ? "" : "es", reason);
  }
  if (!step.reads.empty()) {
    const auto name = [&](int buffer) { return buffer_name(plan, buffer); };
    lines += text("      reads   {}\n", join(map_each(step.reads, name)));
  }
  for (const TiledSteps& tiled : plan.tiled) {
    if (position <= tiled.first_step || position > tiled.first_step + count(tiled.reaches))
      continue;
    lines += text("      follows step {} in row tiles of about {}\n", position,
                  describe_bytes(static_cast<double>(tiled.tile_bytes)));
  }
  for (const int buffer : step.writes) {
    lines += text("      stores  {} {}, because {}\n", buffer_name(plan, buffer),
                  plan.buffers[buffer].type, plan.buffers[buffer].reason);
    lines += describe_overwriting(plan, step, buffer);
  }
  return lines;
}

std::string describe_memory(const Executable& executable, const Sizes& symbols, int threads) {
  using enum PlanBuffer::Role;
  if (executable.has_sizes_from_data()) return "peak memory: depends on the data\n";
  const Plan& plan = executable.plan();
  const Placement placement = place(plan, symbols, threads);
  std::map<PlanBuffer::Role, double> bytes;
  for (int buffer = 0; buffer < count(plan.buffers); ++buffer) {
    if (plan.buffers[buffer].parent) continue;
    bytes[plan.buffers[buffer].role] += static_cast<double>(placement.bytes[buffer]);
  }
  const auto arena = static_cast<double>(executable.working_memory(symbols, threads));
  return text("peak memory: {} (weights {}, working memory {}, inputs {}, outputs {})\n",
              describe_bytes(bytes[Constant] + arena + bytes[Input] + bytes[Output]),
              describe_bytes(bytes[Constant]), describe_bytes(arena), describe_bytes(bytes[Input]),
              describe_bytes(bytes[Output]));
}

std::string indented(std::string_view lines) {
  std::string result;
  for (const char letter : lines) {
    if (letter != '\n' && (result.empty() || result.back() == '\n')) result += "      | ";
    result += letter;
  }
  return result;
}

/// Notes when each launch of one run took place, and when each thread worked on it.
class Timeline {
 public:
  explicit Timeline(int threads) : steps_(1), shares_(threads, steps_) {}

  void spread(int64_t tasks, int64_t grain, int threads, const TaskRange& run) {
    const auto timed = [&, position = position_](int64_t begin, int64_t end, int thread) {
      KernelProfile::Share& share = shares_[thread][position];
      if (share.tasks == 0) share = {thread, now()};
      run(begin, end, thread);
      share.seconds = now() - share.start;
      share.tasks += end - begin;
    };
    parallel_for(tasks, grain, threads, std::cref(timed));
  }

  void finish_step() {
    steps_[position_].seconds = now() - steps_[position_].start;
    for (auto& of_thread : shares_) of_thread.emplace_back();
    ++position_;
    // Reading the clock again leaves a gap, so that no rounding makes two steps overlap.
    steps_.emplace_back().start = now();
  }

  /// Gives the profile of a step, with only the times filled in.
  KernelProfile profile(int position) const {
    KernelProfile profile;
    profile.start = steps_[position].start;
    profile.seconds = steps_[position].seconds;
    for (const auto& of_thread : shares_) {
      if (of_thread[position].tasks > 0) profile.shares.push_back(of_thread[position]);
    }
    return profile;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double now() const { return std::chrono::duration<double>(Clock::now() - origin_).count(); }

  std::vector<KernelProfile::Share> steps_;
  /// The shares are listed by thread and then by step, so that threads write to different cache
  /// lines.
  std::vector<std::vector<KernelProfile::Share>> shares_;
  int position_ = 0;
  Clock::time_point origin_ = Clock::now();
};

/// Records the edges of the fused graph. A value between tiled steps is written anew for each row
/// tile.
void link_readers(const Plan& plan, const Placement& placement,
                  std::vector<KernelProfile>& profiles) {
  std::vector<std::vector<KernelProfile::Value*>> written(plan.buffers.size());
  for (int launch = 0; launch < count(profiles); ++launch) {
    const Step& step = plan.steps[placement.launches[launch].step];
    for (const int buffer : std::set(step.reads.begin(), step.reads.end())) {
      for (KernelProfile::Value* value : written[buffer]) value->readers.push_back(launch);
    }
    for (int n = 0; n < count(step.writes); ++n) {
      std::vector<KernelProfile::Value*>& parts = written[step.writes[n]];
      if (!parts.empty() && !parts.back()->readers.empty()) parts.clear();
      parts.push_back(&profiles[launch].stores[n]);
    }
  }
}

/// The steps that ran inside a branch or a loop.
std::vector<KernelProfile> profiles_inside(const Executable& executable, int position,
                                           const NestedTimes& times) {
  std::vector<KernelProfile> profiles;
  for (const auto& nested : executable.nested(position)) {
    for (int n = 0; n < count(nested->plan().steps); ++n) {
      const auto found = times.find({nested.get(), n});
      if (found == times.end()) continue;
      const Step& step = nested->plan().steps[n];
      const StepTotals& totals = found->second;
      profiles.push_back({.name = step.launch.kernel,
                          .operations = step.operations,
                          .seconds = totals.seconds,
                          .floating_point_operations = totals.floating_point_operations,
                          .bytes = totals.bytes,
                          .nodes = step.origins,
                          .fallback = step.fallback,
                          .launches = totals.launches,
                          .inside = profiles_inside(*nested, n, times)});
    }
  }
  return profiles;
}

std::vector<KernelProfile> profiles_of(const Executable& executable, const Sizes& symbols,
                                       int threads, const Timeline& timeline,
                                       const NestedTimes& nested_times) {
  const Plan& plan = executable.plan();
  const Placement placement = place(plan, symbols, threads);
  const auto name = [&](int buffer) { return buffer_name(plan, buffer); };
  const auto value = [&](int buffer) {
    return KernelProfile::Value{name(buffer),
                                to_string(plan.buffers[buffer].type),
                                plan.buffers[buffer].reason,
                                static_cast<double>(placement.bytes[buffer]),
                                {}};
  };
  std::vector<KernelProfile> profiles;
  profiles.reserve(placement.launches.size());
  for (const Placement::Launching& launch : placement.launches) {
    const Step& step = plan.steps[launch.step];
    KernelProfile& profile = profiles.emplace_back(timeline.profile(count(profiles)));
    profile.name = step.launch.kernel;
    profile.operations = step.operations;
    profile.floating_point_operations = launch.work.floating_point_operations;
    profile.bytes = bytes_touched(step, placement);
    profile.nodes = step.origins;
    profile.reads = map_each(step.reads, name);
    profile.stores = map_each(step.writes, value);
    profile.inside = profiles_inside(executable, launch.step, nested_times);
  }
  link_readers(plan, placement, profiles);
  return profiles;
}

}  // namespace

std::string describe_steps(const Executable& executable) {
  const Plan& plan = executable.plan();
  std::set<std::string> distinct;
  for (const Step& step : plan.steps) distinct.insert(step.launch.kernel);
  std::string lines =
      text("kernels: {} launched, {} distinct\n", plan.steps.size(), distinct.size());
  if (!plan.guards.empty()) lines += text("valid while: {}\n", join(plan.guards, " and "));
  for (const std::string& note : plan.expanded_weights) lines += text("expanded: {}\n", note);
  lines += '\n';
  for (int position = 0; position < count(plan.steps); ++position) {
    lines += describe_step(executable, position);
    for (const auto& nested : executable.nested(position)) {
      lines += indented(describe_steps(*nested));
    }
  }
  return lines;
}

std::string describe(const Executable& executable, const Sizes& symbols, int threads) {
  const Device* device = executable.device();
  return text("{}{}\n{}", device != nullptr ? text("device: {}\n", device->name()) : "",
              describe_steps(executable), describe_memory(executable, symbols, threads));
}

std::vector<KernelProfile> profile_steps(const Executable& executable,
                                         std::span<const Array> inputs, const Sizes& symbols,
                                         int threads) {
  Sizes all_symbols = symbols;
  const Plan& plan = executable.plan();
  // A device's steps are timed from the host, so each is waited for, and so is what came before.
  Device* device = executable.device();
  auto near = map_each(inputs, [&](const Array& input) { return input.on(device); });
  // A write in place is timed as one, but goes to a copy, since a profile changes no state.
  std::vector<Array> outputs(plan.outputs.size());
  for (const Donation& donation : plan.donations) {
    const Array host = inputs[donation.input].on(nullptr);
    near[donation.input] = Array::copy_of(host.dtype, host.sizes, host.bytes()).on(device);
    outputs[donation.output] = near[donation.input];
  }
  if (device != nullptr) device->synchronize();
  Timeline timeline(threads);
  // Equal steps share a kernel, and so its count of declines.
  std::map<const DeviceKernel*, int64_t> declined;
  const auto has_new_declines = [&](int step) {
    const int64_t now = declines_of(executable, step).launches;
    return std::exchange(declined[executable.kernel(step).on_device.get()], now) != now;
  };
  for (int step = 0; step < count(plan.steps); ++step) has_new_declines(step);
  // Each launch that did not run the code that it is named after has a reason.
  std::vector<std::string> fallbacks;
  const auto after_step = [&](int step, const Workspace& workspace) {
    if (device != nullptr) {
      fallbacks.push_back(has_new_declines(step) ? declines_of(executable, step).latest_reason
                                                 : plan.steps[step].fallback);
      device->synchronize();
    }
    timeline.finish_step();
    all_symbols = workspace.symbols();
  };
  NestedTimes nested_times;
  executable.run(near, symbols,
                 {.threads = threads,
                  .after_step = after_step,
                  .spread = std::bind_front(&Timeline::spread, &timeline),
                  .nested_times = &nested_times},
                 std::move(outputs));
  std::vector<KernelProfile> profiles =
      profiles_of(executable, all_symbols, threads, timeline, nested_times);
  for (int n = 0; n < count(fallbacks); ++n) profiles[n].fallback = fallbacks[n];
  return profiles;
}

}  // namespace plait
