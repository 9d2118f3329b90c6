#include <fmt/format.h>

#include "commands.h"

namespace plait::cli {

std::string describe(const std::string& name, const Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.shape()) {
    sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  }
  return fmt::format("{:?}: {}[{}]", name, dtype_name(tensor.dtype()), sizes);
}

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
  const NamedTensors outputs = model(inputs);
  if (is_single && outputs.empty()) throw ArgumentError("the output is an absent optional");
  if (is_single) {
    save_npy(destination, outputs.begin()->second);
  } else if (!destination.empty()) {
    save_npz(destination, outputs);
  }
  for (const TensorInfo& output : model.outputs()) {
    if (!outputs.contains(output.name)) continue;
    fmt::print("output {}\n", describe(output.name, outputs.at(output.name)));
  }
}

bool check(const Model& model, const NamedTensors& inputs) {
  const std::optional<std::string> finding = model.check(inputs);
  fmt::print("check: {}\n",
             finding.value_or("every node matches the reference, and none gives a NaN"));
  return !finding;
}

}  // namespace plait::cli
