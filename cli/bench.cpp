#include <fmt/format.h>

#include <map>

#include "commands.h"

namespace plait::cli {

void print_times(const Measurement& measurement) {
  const auto milliseconds = [&](double rank) { return 1e3 * quantile(measurement.calls, rank); };
  fmt::print("whole model: median {:.3f} ms, from {:.3f} to {:.3f} ms in 80% of {} runs\n\n",
             milliseconds(0.5), milliseconds(0.1), milliseconds(0.9), measurement.calls.size());
  fmt::print("{:<20}{:>9}{:>10}{:>7}{:>9}{:>8}  operations\n", "kernel", "launches", "ms", "share",
             "GFLOP/s", "GB/s");
  const auto print_row = [&](const Total& total) {
    fmt::print("{:<20}{:>9}{:>10.3f}{:>6.1f}%{:>9.1f}{:>8.1f}  {}\n", total.name, total.launches,
               1e3 * total.seconds, 100 * total.share_of(measurement.all),
               total.operation_rate() / 1e9, total.byte_rate() / 1e9, total.operations);
  };
  for (const Total& kernel : measurement.kernels) print_row(kernel);
  print_row(measurement.all);
  std::map<std::pair<std::string, std::string>, int> replaced;
  for (const KernelProfile& launch : measurement.launches) {
    if (!launch.fallback.empty()) ++replaced[{launch.name, launch.fallback}];
  }
  for (const auto& [kernel, launches] : replaced) {
    fmt::print("{} fell back in {} of its launches, because {}\n", kernel.first, launches,
               kernel.second);
  }
}

}  // namespace plait::cli
