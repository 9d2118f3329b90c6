#include "graph/traversal.h"
#include "passes/passes.h"
#include "passes/quantization/codes.h"

// Opens the `dequantize` composites that no kernel reads packed.

namespace plait {

Function decompose_dequantized_activations(const Function& function) {
  if (!has_dequantize(function)) return function;
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   const Composite* whole = as_composite(node.result(), ops::dequantize_name);
                   if (whole == nullptr || fixed.contains(node.result())) return std::nullopt;
                   return call(whole->body, renamed(node.inputs));
                 });
}

Function expand_quantized_weights(const Function& function, std::vector<std::string>& notes) {
  if (!has_dequantize(function)) return function;
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const Composite* whole = as_composite(node.result(), ops::dequantize_name);
        if (whole == nullptr) return std::nullopt;
        // A bias is too small to be worth a note.
        if (fixed.contains(node.result()) && rank_of(node.result()) > 1) {
          const auto& attributes = whole->attributes.as<ops::DequantizeAttributes>();
          const std::string& reason = attributes.expanded_because;
          notes.push_back(
              text("{} weight{} to {}, because {}", attributes.format->name,
                   node.origin.empty() ? "" : " " + quote(node.origin), node.types[0],
                   reason.empty() ? "this device has no kernels for packed weights" : reason));
        }
        return call(whole->body, renamed(node.inputs));
      });
}

}  // namespace plait
