#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>

#include "commands.h"

namespace plait::cli {
namespace {

using Json = nlohmann::ordered_json;

// Tracks are numbered from 1, since Perfetto takes thread 0 for the idle task.
constexpr int step_track = 1;
int track_of(int thread) { return step_track + 1 + thread; }

Json naming(const char* kind, int track, const std::string& name) {
  return {{"ph", "M"}, {"name", kind}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}};
}

Json slice(const std::string& name, int track, double start, double seconds, const Json& details) {
  return {{"ph", "X"},    {"name", name},      {"cat", schedule_of(name)}, {"pid", 1},
          {"tid", track}, {"ts", 1e6 * start}, {"dur", 1e6 * seconds},     {"args", details}};
}

Json step_slice(const KernelProfile& launch, size_t step) {
  return slice(launch.name, step_track, launch.start, launch.seconds,
               {{"step", step},
                {"kernel", launch.name},
                {"operations", launch.operations},
                {"nodes", launch.nodes},
                {"flops", launch.floating_point_operations},
                {"bytes", launch.bytes}});
}

}  // namespace

std::string trace_json(const std::string& title, const Launches& launches) {
  Json events = {naming("process_name", step_track, title),
                 naming("thread_name", step_track, "steps")};
  std::set<int> threads;
  for (size_t step = 1; step <= launches.size(); ++step) {
    const KernelProfile& launch = launches[step - 1];
    events.push_back(step_slice(launch, step));
    for (const KernelProfile::Share& share : launch.shares) {
      threads.insert(share.thread);
      events.push_back(slice(launch.name, track_of(share.thread), share.start, share.seconds,
                             {{"step", step}, {"tasks", share.tasks}}));
    }
  }
  for (const int thread : threads) {
    events.push_back(naming("thread_name", track_of(thread),
                            thread == 0 ? "caller" : fmt::format("worker {}", thread)));
  }
  const Json trace = {{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}};
  return trace.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace plait::cli
