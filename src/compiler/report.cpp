#include "compiler/report.h"

#include <chrono>
#include <map>
#include <set>
#include <utility>

#include "base/containers.h"
#include "base/text.h"
#include "runtime/placement.h"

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

std::string describe_step(const Plan& plan, int position) {
  const Step& step = plan.steps[position];
  std::string lines = text("{:>4}  {}: {}\n", position + 1, step.launch.kernel, step.operations);
  if (!step.origins.empty()) lines += text("      nodes   {}\n", describe_origins(step.origins));
  if (!step.reads.empty()) {
    const auto name = [&](int buffer) { return buffer_name(plan, buffer); };
    lines += text("      reads   {}\n", join(map_each(step.reads, name)));
  }
  for (const BandedSteps& banded : plan.banded) {
    if (position <= banded.first_step || position > banded.first_step + count(banded.reaches)) continue;
    lines += text("      follows step {} in bands of about {}\n", position, describe_bytes(static_cast<double>(banded.band_bytes)));
  }
  for (const int buffer : step.writes) {
    lines += text("      stores  {} {}, because {}\n", buffer_name(plan, buffer),
                  plan.buffers[buffer].type, plan.buffers[buffer].reason);
  }
  return lines;
}

std::string describe_memory(const Plan& plan, const Sizes& symbols, int threads) {
  using enum PlanBuffer::Role;
  const Placement placement = place(plan, symbols);
  std::map<PlanBuffer::Role, double> bytes;
  for (int buffer = 0; buffer < count(plan.buffers); ++buffer) {
    if (plan.buffers[buffer].parent) continue;
    bytes[plan.buffers[buffer].role] += static_cast<double>(placement.bytes[buffer]);
  }
  const auto arena =
      static_cast<double>(placement.temporary_bytes + placement.scratch_bytes_per_thread * threads);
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

}  // namespace

std::string describe_steps(const Executable& executable) {
  const Plan& plan = executable.plan();
  std::set<std::string> distinct;
  for (const Step& step : plan.steps) distinct.insert(step.launch.kernel);
  std::string lines =
      text("kernels: {} launched, {} distinct\n", plan.steps.size(), distinct.size());
  if (!plan.guards.empty()) lines += text("valid while: {}\n", join(plan.guards, " and "));
  lines += '\n';
  for (int position = 0; position < count(plan.steps); ++position) {
    lines += describe_step(plan, position);
    for (const auto& nested : executable.nested(position)) {
      lines += indented(describe_steps(*nested));
    }
  }
  return lines;
}

std::string describe(const Executable& executable, const Sizes& symbols, int threads) {
  const Plan& plan = executable.plan();
  return text("{}\n{}", describe_steps(executable),
              binds_symbols(plan) ? "peak memory: depends on the data\n"
                                  : describe_memory(plan, symbols, threads));
}

std::vector<KernelProfile> profile_steps(const Executable& executable,
                                         std::span<const Array> inputs, const Sizes& symbols,
                                         int threads) {
  using Clock = std::chrono::steady_clock;
  const Plan& plan = executable.plan();
  std::vector<KernelProfile> profiles;
  profiles.reserve(plan.steps.size());
  std::vector<double> seconds(plan.steps.size());
  Sizes all_symbols = symbols;
  Clock::time_point start = Clock::now();
  const auto record = [&](int step, const Sizes& bound) {
    const Clock::time_point end = Clock::now();
    seconds[step] = std::chrono::duration<double>(end - std::exchange(start, end)).count();
    if (bound.size() > all_symbols.size()) all_symbols = bound;
  };
  executable.run(inputs, symbols, {threads, record});
  const Placement placement = place(plan, all_symbols);
  for (const Step& step : plan.steps) {
    const auto operations =
        static_cast<double>(evaluate(step.launch.floating_point_operations, all_symbols));
    profiles.push_back({step.launch.kernel, step.operations, seconds[profiles.size()], operations,
                        bytes_touched(step, placement)});
  }
  return profiles;
}

}  // namespace plait
