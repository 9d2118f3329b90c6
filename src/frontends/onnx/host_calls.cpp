#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "graph/known_values.h"
#include "trace/staging.h"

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
  register_requirement_function();
  const plait::Attributes attributes{
      {"message", text("{} (node {})", message, quote(Node::of(truth).origin))},
      {std::string(effect_mark), int64_t{1}}};
  add_effect(
      Node::make(Extern{std::string(require_truth), attributes}, {truth}, {{DType::Int64, {}}})[0]);
}

}  // namespace plait::onnx
