#include "graph/primitives.h"
#include "graph/traversal.h"
#include "passes/passes.h"

// A scatter that overwrites its base costs only what it writes. It must then read nothing else of
// the base, and if the base is a state it must not fail halfway. So whatever its updates read of
// the base is computed and stored before it, and so are the checks of a state's positions. A
// lookup elsewhere can fail too, and is kept from fusing into a kernel that runs after the write.

namespace plait {
namespace {

/// The scatters that lead from an old state to the new one.
TensorSet scatters_of_states(const Function& function,
                             const std::vector<std::pair<int, int>>& states) {
  TensorSet found;
  for (const auto& [input, output] : states) {
    Tensors chain{function.outputs[output]};
    while (as<Scatter>(chain.back()) != nullptr) chain.push_back(input_of(chain.back()));
    if (same(chain.back(), function.inputs[input])) found.insert(chain.begin(), chain.end() - 1);
  }
  return found;
}

/// Whether a kernel that computes `tensor` might read `base` on the way.
bool may_read(const Tensor& tensor, const Tensor& base) {
  bool is_reached = false;
  topological_order({tensor}, [&](const Tensor& source) {
    is_reached |= same(source, base);
    return is_reached || Node::of(source).serial < Node::of(base).serial ||
           as<Scatter>(source) != nullptr || as<Contract>(source) != nullptr;
  });
  return is_reached;
}

/// Stores `tensor` without the axes along which it only repeats, and shows that in its old shape.
Tensor stored_once(const Tensor& tensor, const std::function<Tensor(const Tensor&)>& transform) {
  Shape core = shape_of(tensor);
  if (const Reindex* view = as_view(tensor)) {
    for (int axis = 0; axis < count(core); ++axis) {
      if (!uses_index(view->indices, axis)) core[axis] = 1;
    }
  }
  Indices at = identity_indices(shape_of(tensor));
  for (int axis = 0; axis < count(core); ++axis) {
    if (core[axis] == 1) at[axis] = 0;
  }
  const Tensor stored = stored_copy(transform(reindex(tensor, core, identity_indices(core))));
  return reindex(stored, shape_of(tensor), at);
}

/// Looking a position up among all valid ones is what checks it.
Tensor checked_positions(const Tensor& positions, const Expr& extent) {
  return stored_once(positions, [&](const Tensor& core) {
    return gather(iota({extent}, Expr::index(0, extent)), {0}, {0}, {core});
  });
}

double estimated_elements(const Tensor& tensor) {
  constexpr int64_t typical_size = 64;
  return estimate(element_count(shape_of(tensor)), typical_size);
}

}  // namespace

Function prepare_scatters(const Function& function,
                          const std::vector<std::pair<int, int>>& states) {
  const TensorSet of_states = scatters_of_states(function, states);
  double largest_state = 0;
  for (const Tensor& state : of_states)
    largest_state = std::max(largest_state, estimated_elements(state));
  TensorMap<std::map<Expr, Tensor>> checked;
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        // Storing a lookup that is larger than the state would cost more than copying that.
        if (node.as<Gather>() != nullptr && estimated_elements(node.result()) < largest_state) {
          const OriginScope scope(node.origin);
          return Tensors{stored_copy(node.with_inputs(renamed(node.inputs))[0])};
        }
        if (node.as<Scatter>() == nullptr) return std::nullopt;
        const Tensor& base = node.inputs[0];
        const bool is_state = of_states.contains(node.result());
        if (!is_state && as<Scatter>(base) == nullptr) return std::nullopt;
        const OriginScope scope(node.origin);
        Scatter scatter = *node.as<Scatter>();
        scatter.may_overwrite = true;
        // A position that a condition switches off may be out of range.
        scatter.is_checked = is_state && scatter.conditions.empty();
        Tensors operands = renamed(node.inputs);
        for (int n = 1; n < count(operands); ++n) {
          if (n > 1 && scatter.is_checked) {
            const Expr& extent = shape_of(base)[scatter.axes[n - 2]];
            const auto [entry, is_new] = checked[operands[n]].try_emplace(extent);
            if (is_new) entry->second = checked_positions(operands[n], extent);
            operands[n] = entry->second;
          } else if (may_read(node.inputs[n], base)) {
            operands[n] = stored_once(operands[n], std::identity());
          }
        }
        return Node::make(std::move(scatter), std::move(operands), node.types);
      });
}

}  // namespace plait
