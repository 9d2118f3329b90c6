#include "graph/traversal.h"
#include "passes/passes.h"

namespace plait {

Function decompose(const Function& function, const std::function<bool(const Composite&)>& keep) {
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   const auto* composite = node.as<Composite>();
                   if (composite == nullptr || keep(*composite)) return std::nullopt;
                   return call(decompose(composite->body, keep), renamed(node.inputs));
                 });
}

}  // namespace plait
