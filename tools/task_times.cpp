// Usage: task_times MODEL.onnx INPUTS.npz THREADS
//
// Divides each launch of a model into the pieces that so many threads would take, runs them all on
// this thread, and prints their times as JSON.

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "graph/primitives.h"
#include "plait/numpy_files.h"
#include "program/model.h"
#include "runtime/threads/job.h"

namespace {

using namespace plait;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Gives the seconds of each piece of each thread's share.
std::vector<std::vector<double>> time_pieces(int64_t tasks, int64_t grain, int threads,
                                             const TaskRange& run) {
  const auto useful = static_cast<int>(std::clamp<int64_t>(tasks / grain, 1, threads));
  if (useful == 1) return {{seconds_of([&] { run(0, tasks, 0); })}};
  std::vector<std::vector<double>> shares(useful);
  int share = 0;
  const TaskRange timed = [&](int64_t begin, int64_t end, int /*thread*/) {
    while (begin >= tasks * (share + 1) / useful) ++share;
    shares[share].push_back(seconds_of([&] { run(begin, end, 0); }));
  };
  Job job;
  job.open(useful, tasks, grain, timed);
  job.work(0);
  return shares;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw ArgumentError("usage: task_times MODEL.onnx INPUTS.npz THREADS");
  const int threads = std::stoi(argv[3]);
  const Model loaded = load(argv[1], {.threads = 1});
  Model::Implementation& model = Model::Implementation::of(loaded);
  const NamedTensors inputs = load_npz(argv[2]);
  const Feed feed = model.feed_of({inputs.begin(), inputs.end()});
  const Program::BoundCall call = model.program.bind(model.source_for(feed.counts), feed.tensors);
  const Executable& executable = *call.specialization->executable();
  nlohmann::json launches;
  const auto spread = [&](int64_t tasks, int64_t grain, int most, const TaskRange& run) {
    launches.push_back({{"shares", time_pieces(tasks, grain, most, run)}});
  };
  const auto name_launch = [&](int step, const Workspace&) {
    if (launches.empty() || launches.back().contains("kernel")) return;
    launches.back()["kernel"] = executable.plan().steps[step].launch.kernel;
  };
  nlohmann::json rounds;
  // The first round touches the memory.
  for (int round = 0; round < 4; ++round) {
    launches = nlohmann::json::array();
    const double seconds = seconds_of([&] {
      executable.run(call.arguments.arrays, call.symbols,
                     {.threads = threads, .after_step = name_launch, .spread = spread});
    });
    if (round > 0) rounds.push_back({{"seconds", seconds}, {"launches", launches}});
  }
  std::cout << rounds << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
