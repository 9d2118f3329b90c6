#include <fmt/format.h>

#include <chrono>
#include <deque>
#include <functional>

#include "commands.h"

namespace plait::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// This many of the last profiles are kept whole, to choose a typical one from.
constexpr size_t kept_profiles = 15;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void repeat_for(double seconds, const std::function<void()>& action) {
  const Clock::time_point start = Clock::now();
  for (int runs = 0; runs < 3 || seconds_since(start) < seconds; ++runs) action();
}

std::vector<double> time_calls(double seconds, const std::function<void()>& call) {
  call();
  synchronize();
  std::vector<double> times;
  repeat_for(seconds, [&] {
    const Clock::time_point start = Clock::now();
    call();
    synchronize();
    times.push_back(seconds_since(start));
  });
  return times;
}

double length_of(const Launches& launches) {
  return launches.empty() ? 0 : launches.back().start + launches.back().seconds;
}

void time_launches(const Model& model, const NamedTensors& inputs, double seconds,
                   Measurement& measurement) {
  std::deque<Launches> latest;
  std::vector<std::vector<double>> times;
  repeat_for(seconds, [&] {
    if (latest.size() == kept_profiles) latest.pop_front();
    const Launches& launches = latest.emplace_back(model.profile(inputs));
    times.resize(launches.size());
    for (size_t n = 0; n < launches.size(); ++n) times[n].push_back(launches[n].seconds);
  });
  measurement.launches = latest.back();
  for (size_t n = 0; n < times.size(); ++n) {
    measurement.launches[n].seconds = quantile(times[n], 0.5);
  }
  std::ranges::sort(latest, {}, length_of);
  measurement.typical = latest[latest.size() / 2];
}

std::vector<Total> totals_by_kernel(const Launches& launches) {
  std::vector<Total> kernels;
  for (size_t n = 0; n < launches.size(); ++n) {
    auto kernel = std::ranges::find(kernels, launches[n].name, &Total::name);
    if (kernel == kernels.end()) {
      kernel = kernels.insert(kernel, Total{launches[n].name, launches[n].operations, n});
    }
    kernel->add(launches[n]);
  }
  std::ranges::stable_sort(kernels, std::greater(), &Total::seconds);
  return kernels;
}

/// Whatever else runs on the machine can only slow a call, so the best one is nearest the roof.
double best_time(const TensorFunction& function, const Tensor& argument,
                 const LoadOptions& options) {
  const std::string device = options.device == "reference" ? "cpu" : options.device;
  const Compiled compiled = jit(function, {device, options.threads, options.device_options});
  const Tensor near = to_device(argument, device);
  return std::ranges::min(time_calls(0.3, [&] { eval(compiled({near})); }));
}

Tensor stored_ones(int64_t rows, int64_t columns) {
  Tensor matrix = ones({rows, columns});
  eval({matrix});
  return matrix;
}

}  // namespace

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(fraction * static_cast<double>(values.size() - 1))];
}

Measurement measure(const Model& model, const NamedTensors& inputs, double seconds) {
  Measurement measurement;
  const NamedValues values(inputs.begin(), inputs.end());
  measurement.calls = time_calls(seconds / 2, [&] { model.run(values); });
  time_launches(model, inputs, seconds / 2, measurement);
  measurement.kernels = totals_by_kernel(measurement.launches);
  for (const KernelProfile& launch : measurement.launches) measurement.all.add(launch);
  return measurement;
}

Roofs measure_roofs(const LoadOptions& options) {
  constexpr int64_t height = 3072;
  constexpr int64_t side = 768;
  // A constant operand is packed ahead of time, as a model's weights are.
  const Tensor weights = random::normal({side, side});
  eval({weights});
  const double product = best_time([&](const Tensors& x) { return Tensors{matmul(x[0], weights)}; },
                                   stored_ones(height, side), options);
  // An operand of this length is more than the caches hold.
  constexpr int64_t length = 8192;
  constexpr double bytes = sizeof(float) * length * length;
  const double reduction = best_time([](const Tensors& x) { return Tensors{sum(x[0], 1)}; },
                                     stored_ones(length, length), options);
  return {2.0 * height * side * side / product, bytes / reduction,
          fmt::format("a float32 product of {0}×{1} by {1}×{1}, and a sum over {2}", height, side,
                      quantity(bytes, "B"))};
}

}  // namespace plait::cli
