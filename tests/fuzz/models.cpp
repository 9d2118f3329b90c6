#include <chrono>
#include <fstream>

#include "base/containers.h"
#include "base/shape.h"
#include "frontends/onnx/model_checks.h"
#include "frontends/onnx/reader.h"
#include "plait/plait.h"
#include "targets.h"

namespace plait::fuzz {
namespace {

/// Zeros would hide what a position, a size or a count does.
Tensor made_up(const TensorInfo& input) {
  const auto size = [](const Dimension& dimension) { return dimension.size.value_or(2); };
  const Sizes sizes = input.shape ? map_each(*input.shape, size) : Sizes{2};
  if (input.dtype == DType::String) {
    return broadcast_to(Tensor({}, std::vector<std::string>{"a b"}), sizes);
  }
  return broadcast_to(astype(Tensor({}, std::vector<float>{1}), input.dtype), sizes);
}

void load_and_run(const std::function<Model()>& load_it) {
  // A loop may rightly never end.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  const CancellationScope in_time([&] {
    if (std::chrono::steady_clock::now() > deadline) throw CancelledError("its time is up");
  });
  const Model model = load_it();
  NamedValues feed;
  for (const TensorInfo& input : model.inputs()) {
    const Tensor tensor = made_up(input);
    feed[input.name] = input.is_sequence ? ModelValue(Tensors{tensor, tensor}) : tensor;
  }
  const NamedValues results = model.run(feed);
  for (const TensorInfo& output : model.outputs()) {
    expect(results.contains(output.name), "a call gives every output");
  }
}

}  // namespace

/// Reading alone is far faster, so it has a target of its own.
void onnx_file(std::string_view bytes) {
  onnx::check_support(onnx::read_model({bytes}, "the input"));
}

void whole_model(std::string_view bytes) {
  load_and_run([&] { return load(std::as_bytes(std::span(bytes)), {.threads = 1}); });
}

/// The input is the JSON, and after a null byte the weights.
void paddle_program(std::string_view bytes) {
  const size_t end = std::min(bytes.find('\0'), bytes.size());
  std::ofstream(scratch_folder() / "inference.json", std::ios::binary) << bytes.substr(0, end);
  std::ofstream(scratch_folder() / "inference.pdiparams", std::ios::binary)
      << bytes.substr(std::min(end + 1, bytes.size()));
  load_and_run([] { return load(scratch_folder() / "inference.json", {.threads = 1}); });
}

}  // namespace plait::fuzz
