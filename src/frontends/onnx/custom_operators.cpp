#include <mutex>

#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "plait/onnx.h"

namespace plait::onnx {
namespace {

/// Never destroyed: its functions may belong to an interpreter that has gone by then.
struct CustomRegistry {
  static CustomRegistry& get() {
    static auto* const registry = new CustomRegistry;
    return *registry;
  }

  std::mutex mutex;
  /// By domain and name. Copying a Python function takes its interpreter's lock, so they are
  /// shared.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const CustomOperator>> operators;
};

NodeAttributes plain_attributes(const Attributes& attributes) {
  NodeAttributes plain;
  for (const auto& entry : attributes) {
    const auto add = [&]<class Kind>(const Kind& value) {
      if constexpr (std::is_constructible_v<NodeAttribute, Kind>) {
        plain.emplace(entry.first, value);
      } else {
        fail<UnsupportedError>("a custom operator cannot be given the attribute {}, of its kind",
                               quote(entry.first));
      }
    };
    std::visit(add, entry.second);
  }
  return plain;
}

Tensors run_custom(const CustomOperator& function, Call& call) {
  const auto inputs = map_each(sequence(0, call.input_count()),
                               [&](int position) { return call.optional_input(position); });
  const NodeAttributes attributes = plain_attributes(call.take_attributes());
  try {
    Tensors results = function(inputs, attributes);
    for (const Tensor& result : results) Node::of(result);
    return results;
  } catch (const std::exception&) {
    // It may have asked for a size, and another language may have rewrapped the answer.
    if (!call.tracer().has_example() && !Assumptions::current().is_for_only_variant())
      throw NeedsExample();
    throw;
  }
}

}  // namespace

void register_operator(const std::string& domain, const std::string& name,
                       CustomOperator function) {
  if (!function) throw ArgumentError("register_operator: the function is empty");
  auto shared = std::make_shared<const CustomOperator>(std::move(function));
  CustomRegistry& registry = CustomRegistry::get();
  const std::scoped_lock lock(registry.mutex);
  registry.operators[{domain == "ai.onnx" ? "" : domain, name}].swap(shared);
}

Translation find_custom_operator(const NodeProto& node) {
  CustomRegistry& registry = CustomRegistry::get();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.operators.find({node.domain, node.type});
  if (found == registry.operators.end()) return nullptr;
  return [function = found->second](Call& call) { return run_custom(*function, call); };
}

}  // namespace plait::onnx
