#include "base/text.h"
#include "frontends/onnx/operators.h"

namespace plait::onnx {

Tensors call_host(std::string_view name, HostFunction function, Tensors inputs,
                  std::vector<TensorType> results, plait::Attributes attributes) {
  const std::string full_name = text("plait.onnx.{}", name);
  register_host_function(full_name, std::move(function));
  return Node::make(Extern{full_name, std::move(attributes)}, std::move(inputs),
                    std::move(results));
}

}  // namespace plait::onnx
