#include "backends/ascend/choices.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait::ascend {
namespace {

/// The axis along which `pieces` are consecutive slices that make up all of `whole`.
std::optional<int> axis_of_split(const Tensor& whole, const Tensors& pieces) {
  for (int axis = 0; axis < rank_of(whole); ++axis) {
    Expr start = 0;
    const auto is_next = [&](const Tensor& piece) {
      if (rank_of(piece) != rank_of(whole)) return false;
      const Expr& size = shape_of(piece)[axis];
      Shape shape = shape_of(whole);
      shape[axis] = size;
      Indices at = identity_indices(shape);
      at[axis] = at[axis] + std::exchange(start, start + size);
      return is_nonnegative(size - 1) && shape_of(piece) == shape && as_view(piece)->indices == at;
    };
    if (std::ranges::all_of(pieces, is_next) && start == shape_of(whole)[axis]) return axis;
  }
  return std::nullopt;
}

/// Within a graph the pieces of a split are views. As outputs they need memory, in one call.
Function with_split_outputs(Function function) {
  TensorMap<std::vector<int>> by_source;
  for (int n = 0; n < count(function.outputs); ++n) {
    if (as_view(function.outputs[n]) != nullptr)
      by_source[input_of(function.outputs[n])].push_back(n);
  }
  for (const auto& [whole, positions] : by_source) {
    const Tensors pieces = map_each(positions, [&](int n) { return function.outputs[n]; });
    const std::optional<int> axis = pieces.size() > 1 ? axis_of_split(whole, pieces) : std::nullopt;
    if (!axis) continue;
    const OriginScope scope(Node::of(pieces[0]).origin);
    const Tensors results =
        composite("split", AlongAxis{*axis}, {whole}, [&](const Tensors& source) {
          return map_each(pieces,
                          [&](const Tensor& x) { return Node::of(x).with_inputs(source)[0]; });
        });
    for (int n = 0; n < count(results); ++n) function.outputs[positions[n]] = results[n];
  }
  return function;
}

/// Fusion would copy an output that is an input, a constant or a repeat, and on the CPU. An output
/// that is a view gets a node of its own, so that other readers go on reading through the first.
Function with_copied_outputs(Function function) {
  TensorSet seen;
  for (Tensor& output : function.outputs) {
    const Node& node = Node::of(output);
    const OriginScope scope(node.origin);
    if (is_read_through(output) && node.as<Constant>() == nullptr) {
      output = Node::make(node.operation, node.inputs, node.types)[0];
    } else if (node.inputs.empty() || !seen.insert(output).second) {
      output =
          Node::make(Reindex{identity_indices(shape_of(output))}, {output}, {type_of(output)})[0];
    }
  }
  return function;
}

/// Nothing if none of them has a decomposition.
std::optional<Function> with_refused_decomposed(const Function& function, const Choices& choices) {
  const std::unordered_map<const Node*, std::string> refused(choices.refused.begin(),
                                                             choices.refused.end());
  bool has_changed = false;
  const Function opened = rewrite(function, [&](const Node& node, const Renaming& renamed) {
    std::optional<Tensors> simpler;
    if (refused.contains(&node)) simpler = decomposition_of(node, renamed(node.inputs));
    has_changed |= simpler.has_value();
    return simpler;
  });
  return has_changed ? std::optional(simplify(opened)) : std::nullopt;
}

Function with_library_calls(const Function& function, const Choices& choices) {
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const auto chosen = choices.taken.find(&node);
        if (chosen == choices.taken.end()) return std::nullopt;
        const auto& [row, piece, operands] = chosen->second;
        return Node::make(Composite{std::string(library_name), TableRow{row}, piece, {piece}},
                          renamed(operands), node.types);
      });
}

}  // namespace

Function claim_nodes(Function function, Chooser& chooser) {
  function = with_split_outputs(std::move(function));
  while (true) {
    function = with_copied_outputs(std::move(function));
    const Choices choices = chooser.choose(function);
    std::optional<Function> simpler = with_refused_decomposed(function, choices);
    if (!simpler) return with_library_calls(function, choices);
    function = *std::move(simpler);
  }
}

}  // namespace plait::ascend
