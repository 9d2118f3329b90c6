#include <fmt/ranges.h>

#include <map>

#include "commands.h"

// What `run`, `bench` and `devices` print.

namespace plait::cli {
namespace {

/// A map gives its keys and its values, a sequence its elements, and an absent optional nothing.
std::vector<std::pair<std::string, Tensor>> tensors_of(const Model& model,
                                                       const NamedValues& values) {
  std::vector<std::pair<std::string, Tensor>> tensors;
  for (const TensorInfo& output : model.outputs()) {
    const ModelValue& value = values.at(output.name);
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      tensors.emplace_back(output.name, *tensor);
    } else if (const auto* map = std::get_if<Mapping>(&value)) {
      tensors.emplace_back(output.name + ".keys", map->keys);
      tensors.emplace_back(output.name + ".values", map->values);
    } else if (const auto* sequence = std::get_if<Tensors>(&value)) {
      for (size_t n = 0; n < sequence->size(); ++n) {
        tensors.emplace_back(fmt::format("{}[{}]", output.name, n), (*sequence)[n]);
      }
    }
  }
  return tensors;
}

}  // namespace

void run(const Model& model, const NamedTensors& inputs, const std::string& destination) {
  const bool is_single = destination.ends_with(".npy");
  if (!destination.empty() && !is_single && !destination.ends_with(".npz")) {
    throw ArgumentError(
        fmt::format("the output file must end in .npy or .npz, unlike {:?}", destination));
  }
  if (is_single && model.outputs().size() != 1) {
    throw ArgumentError(
        fmt::format("the model has {} outputs, so they need a .npz file", model.outputs().size()));
  }
  NamedValues values;
  with_progress("running", [&] { values = model.run({inputs.begin(), inputs.end()}); });
  const auto outputs = tensors_of(model, values);
  if (is_single && outputs.size() != 1) {
    throw ArgumentError(
        fmt::format("the output has {} tensors, so it needs a .npz file", outputs.size()));
  }
  if (is_single) {
    save_npy(destination, outputs[0].second);
  } else if (!destination.empty()) {
    NamedTensors named;
    for (const auto& [name, tensor] : outputs) {
      if (named.emplace(name, tensor).second) continue;
      throw ArgumentError(fmt::format("two outputs would be saved as {:?}: rename one", name));
    }
    save_npz(destination, named);
  }
  std::vector<TypedName> present;
  present.reserve(outputs.size());
  for (const auto& [name, tensor] : outputs) present.push_back(describe(name, tensor));
  print_values("output", present);
}

bool check(const Model& model, const NamedTensors& inputs) {
  const std::optional<std::string> finding = model.check(inputs);
  fmt::print("check: {}\n",
             finding.value_or("every node matches the reference, and none gives a NaN"));
  return !finding;
}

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
  for (const Total& kernel : measurement.kernels) {
    print_row(kernel);
    if (!kernel.nodes.empty()) fmt::print("  for {}\n", first_few(kernel.nodes));
  }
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

void print_devices() {
  for (const auto& [name, description, is_available, memory_bytes] : devices()) {
    const std::string memory =
        memory_bytes > 0 ? ", " + quantity(static_cast<double>(memory_bytes), "B") : "";
    fmt::print("{:<11}{}{}{}\n", name, is_available ? "" : "not available: ", description, memory);
  }
}

}  // namespace plait::cli
