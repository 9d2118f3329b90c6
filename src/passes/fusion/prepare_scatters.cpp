#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/passes.h"

// A scatter that overwrites its base costs only what it writes. It must then read nothing else of
// the base, and if the base is a state it must not fail halfway. So whatever its updates read of
// the base is computed and stored before it, and so are the checks of a state's positions. A
// lookup elsewhere can fail too, and is kept from fusing into a kernel that runs after the write.
//
// A failure may leave a loop's carried value half written, so only its own lookups move ahead.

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
  const Shape core = shape_before_broadcast({tensor});
  return broadcast_to(stored_copy(transform(reindex(tensor, core, identity_indices(core)))),
                      shape_of(tensor));
}

/// Looking a position up among all valid ones is what checks it.
Tensor checked_positions(const Tensor& positions, const Expr& extent) {
  return stored_once(positions, [&](const Tensor& core) {
    return gather(iota({extent}, Expr::index(0, extent)), {0}, {0}, {core});
  });
}

double estimated_elements(const Tensor& tensor) {
  return estimate(element_count(shape_of(tensor)));
}

/// Whether a step that may itself write in place makes `tensor`.
bool is_written_in_parts(const Tensor& tensor) {
  return as<Scatter>(tensor) != nullptr || as<While>(tensor) != nullptr ||
         as<Branch>(tensor) != nullptr;
}

/// An output needs a step that writes it. A scatter whose one update goes nowhere is a copy that
/// costs nothing when it is given the memory of its source.
Tensor passed_on(const Tensor& value) {
  return scatter_into(value, constant(Scalar::from_integer(0, value.dtype())),
                      {std::nullopt, Indices(rank_of(value), 0), {}, {-1}, /*may_overwrite=*/true});
}

}  // namespace

Function prepare_scatters(const Function& function,
                          const std::vector<std::pair<int, int>>& donations, bool are_carried) {
  const TensorSet of_states = are_carried ? TensorSet() : scatters_of_states(function, donations);
  double largest_state = 0;
  for (const Tensor& state : of_states)
    largest_state = std::max(largest_state, estimated_elements(state));
  TensorSet carried;
  for (const auto& [input, output] : donations) {
    if (are_carried && is_written_in_parts(function.outputs[output]))
      carried.insert(function.inputs[input]);
  }
  // Storing a lookup that is larger than what is overwritten would cost more than copying that.
  const auto is_due_early = [&](const Node& lookup) {
    const Tensor& table = lookup.inputs[0];
    const Tensor& source = as_view(table) != nullptr ? input_of(table) : table;
    return estimated_elements(lookup.result()) <
           (carried.contains(source) ? estimated_elements(source) : largest_state);
  };
  TensorMap<std::map<Expr, Tensor>> checked;
  Function prepared =
      rewrite(function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (node.as<Gather>() != nullptr && is_due_early(node)) {
          return Tensors{stored_copy(node.with_inputs(renamed(node.inputs))[0])};
        }
        if (node.as<Scatter>() == nullptr) return std::nullopt;
        const Tensor& base = node.inputs[0];
        const bool is_state = of_states.contains(node.result());
        if (!is_state && !carried.contains(base) && !is_written_in_parts(base)) return std::nullopt;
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
  for (const auto& [input, output] : donations) {
    Tensor& value = prepared.outputs[output];
    if (are_carried && same(value, prepared.inputs[input])) value = passed_on(value);
  }
  return prepared;
}

}  // namespace plait
