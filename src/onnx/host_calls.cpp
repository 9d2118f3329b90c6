#include "onnx/host_calls.h"

#include "base/text.h"
#include "graph/known_values.h"
#include "graph/staging.h"

namespace plait::onnx {

Tensors call_host(std::string_view name, HostFunction function, Tensors inputs,
                  std::vector<TensorType> results, plait::Attributes attributes) {
  const std::string full_name = text("plait.onnx.{}", name);
  register_host_function(full_name, std::move(function));
  return Node::make(Extern{full_name, std::move(attributes)}, std::move(inputs),
                    std::move(results));
}

void require(const Tensor& truth, std::string_view message) {
  if (const auto known = known_values(truth); known && known->front() == 1) return;
  const auto test = [](std::span<const Array> inputs, std::span<const Array> outputs,
                       const plait::Attributes& attributes) {
    if (inputs[0].at(0).integer() == 0) {
      throw ArgumentError(std::get<std::string>(attributes.at("message")));
    }
    Scalar::from_integer(0, DType::Int64).store(outputs[0].data(), 0);
  };
  add_effect(call_host("require", test, {truth}, {{DType::Int64, {}}},
                       {{"message", text("{} (node {})", message, quote(Node::of(truth).origin))},
                        {std::string(effect_mark), int64_t{1}}})[0]);
}

}  // namespace plait::onnx
