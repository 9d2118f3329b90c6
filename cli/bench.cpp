#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>

#include "commands.h"

namespace plait::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// All launches of one kernel in a run.
struct Row {
  KernelProfile total;
  int launches = 0;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void repeat_for(double seconds, const std::function<void()>& action) {
  const Clock::time_point start = Clock::now();
  for (int runs = 0; runs < 3 || seconds_since(start) < seconds; ++runs) action();
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(fraction * static_cast<double>(values.size() - 1))];
}

/// Each launch with its median time.
std::vector<KernelProfile> measure_launches(const Model& model, const NamedTensors& inputs,
                                            double seconds) {
  std::vector<KernelProfile> launches;
  std::vector<std::vector<double>> times;
  repeat_for(seconds, [&] {
    launches = model.profile(inputs);
    times.resize(launches.size());
    for (size_t n = 0; n < launches.size(); ++n) times[n].push_back(launches[n].seconds);
  });
  for (size_t n = 0; n < launches.size(); ++n) launches[n].seconds = quantile(times[n], 0.5);
  return launches;
}

void add(Row& row, const KernelProfile& launch) {
  row.total.seconds += launch.seconds;
  row.total.floating_point_operations += launch.floating_point_operations;
  row.total.bytes += launch.bytes;
  ++row.launches;
}

void print_kernels(const std::vector<KernelProfile>& launches) {
  std::vector<Row> rows;
  Row all{{"all", "", 0, 0, 0}};
  for (const KernelProfile& launch : launches) {
    auto row =
        std::ranges::find(rows, launch.name, [](const Row& other) { return other.total.name; });
    if (row == rows.end()) row = rows.insert(row, Row{{launch.name, launch.operations, 0, 0, 0}});
    add(*row, launch);
    add(all, launch);
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Row& row) { return row.total.seconds; });
  rows.push_back(all);
  fmt::print("{:<20}{:>9}{:>10}{:>7}{:>9}{:>8}  operations\n", "kernel", "launches", "ms", "share",
             "GFLOP/s", "GB/s");
  for (const auto& [total, count] : rows) {
    const double seconds = std::max(total.seconds, 1e-9);
    fmt::print("{:<20}{:>9}{:>10.3f}{:>6.1f}%{:>9.1f}{:>8.1f}  {}\n", total.name, count,
               1e3 * total.seconds, 100 * total.seconds / std::max(all.total.seconds, 1e-9),
               total.floating_point_operations / seconds / 1e9, total.bytes / seconds / 1e9,
               total.operations);
  }
}

}  // namespace

void bench(const Model& model, const NamedTensors& inputs, double seconds) {
  model(inputs);
  std::vector<double> times;
  repeat_for(seconds / 2, [&] {
    const Clock::time_point start = Clock::now();
    model(inputs);
    times.push_back(1e3 * seconds_since(start));
  });
  fmt::print("whole model: median {:.3f} ms, from {:.3f} to {:.3f} ms in 80% of {} runs\n\n",
             quantile(times, 0.5), quantile(times, 0.1), quantile(times, 0.9), times.size());
  print_kernels(measure_launches(model, inputs, seconds / 2));
}

}  // namespace plait::cli
