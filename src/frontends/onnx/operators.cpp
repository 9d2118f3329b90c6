#include "frontends/onnx/operators.h"

#include <mutex>

#include "plait/onnx.h"

namespace plait::onnx {

namespace {

OperatorTable all_operators() {
  OperatorTable table;
  for (const auto family : {activation_operators,
                            attention_operators,
                            container_operators,
                            control_flow_operators,
                            conversion_operators,
                            creation_operators,
                            elementwise_operators,
                            image_operators,
                            indexing_operators,
                            layer_operators,
                            normalization_operators,
                            quantization_operators,
                            random_operators,
                            recurrent_operators,
                            reduction_operators,
                            resize_operators,
                            shape_operators,
                            signal_operators,
                            text_operators,
                            training_operators,
                            window_operators,
                            ml_feature_operators,
                            ml_predictor_operators,
                            ml_tree_operators,
                            microsoft_attention_operators,
                            microsoft_expert_operators,
                            microsoft_text_operators,
                            microsoft_layer_operators,
                            microsoft_quantization_operators}) {
    table.merge(family());
  }
  return table;
}

/// The registry is never destroyed: its functions may outlive their interpreter.
struct CustomRegistry {
  static CustomRegistry& get() {
    static auto* const registry = new CustomRegistry;
    return *registry;
  }

  std::mutex mutex;
  /// The functions are shared, because copying a Python one takes its interpreter's lock.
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
  } catch (const CancelledError&) {
    throw;
  } catch (const std::exception&) {
    // The function may have asked for a size, and another language may have rewrapped the answer.
    if (call.tracer().is_guessing()) throw NeedsExample();
    throw;
  }
}

}  // namespace

int64_t newest_opset(std::string_view domain) {
  static const std::map<std::string_view, int64_t> versions{{"", 29},
                                                            {"ai.onnx.ml", 5},
                                                            {"ai.onnx.preview", 1},
                                                            {"ai.onnx.preview.training", 1},
                                                            {"com.microsoft", 1}};
  const auto found = versions.find(domain);
  return found == versions.end() ? 0 : found->second;
}

Translation find_operator(const NodeProto& node, const Opsets& opsets) {
  static const OperatorTable table = all_operators();
  const auto version = opsets.find(node.domain);
  if (version == opsets.end()) return nullptr;
  if (Translation custom = find_custom_operator(node)) return custom;
  if (version->second < 1 || version->second > newest_opset(node.domain) ||
      contains(node.type, ':')) {
    return nullptr;
  }
  const auto found = table.find(node.domain.empty() ? node.type : node.domain + "::" + node.type);
  return found == table.end() ? nullptr : found->second;
}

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
