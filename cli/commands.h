#pragma once

#include <plait/plait.h>

#include <string>
#include <vector>

namespace plait::cli {

/// How the command line gives a model's inputs.
struct InputOptions {
  /// Each is `name=file.npy`, `file.npz`, or `file.npy` for a model with one input.
  std::vector<std::string> files;
  /// Each is `name=size`.
  std::vector<std::string> dimensions;
};

NamedTensors read_inputs(const Model& model, const InputOptions& options);
/// The same, with the inputs that no file gives made up.
NamedTensors read_or_make_inputs(const Model& model, const InputOptions& options);

/// `"name": float32[1, 16, 384]`
std::string describe(const std::string& name, const Tensor& tensor);

/// Saves the outputs to `destination`, or lists them if that is empty.
void run(const Model& model, const NamedTensors& inputs, const std::string& destination);
/// Says what Model::check found, and returns whether all is well.
bool check(const Model& model, const NamedTensors& inputs);
void bench(const Model& model, const NamedTensors& inputs, double seconds);

}  // namespace plait::cli
