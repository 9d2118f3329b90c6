#include "graph/control_flow.h"
#include "graph/primitives.h"
#include "ops/linalg/factorizations.h"
#include "ops/quantization/dequantize.h"
#include "passes/passes.h"

namespace plait {
namespace {

double estimated_size(const Tensor& tensor) { return estimate(element_count(shape_of(tensor))); }

/// Whether `test` holds for the node, or for one nested in it.
bool any_within(const Node& node, bool (*test)(const Node&)) {
  return test(node) || std::ranges::any_of(nested_functions(node), [&](const Function* nested) {
           return std::ranges::any_of(nodes_within(*nested),
                                      [&](const Node* inner) { return test(*inner); });
         });
}

/// A user can count the calls of a registered function, so they must stay in the loop.
bool calls_user_code(const Node& node) {
  if (const auto* call = node.as<Extern>()) return !ops::is_routine(*call);
  return is_map(node.result(), MapOp::Call) && !node.as<Map>()->function.starts_with("plait.");
}

bool may_fail_or_hang(const Node& node) {
  return !indexed_axes(node).empty() || node.as<While>() != nullptr;
}

/// The result of such a node is no quicker to read than its operand, so it is not worth hoisting.
bool is_view_or_conversion(const Node& node) {
  const auto* whole = node.as<Composite>();
  return node.as<Reindex>() != nullptr || is_map(node.result(), MapOp::Cast) ||
         (whole != nullptr && ops::is_dequantize(*whole));
}

/// A loop whose condition and body are one function, with the condition's result last.
class InvariantMover {
 public:
  /// `is_fixed` says which operands are known when compiling. The work on those alone stays inside,
  /// where constant folding and weight packing see it together with its readers.
  InvariantMover(const While& loop, Tensors operands, std::vector<bool> is_fixed)
      : loop_(loop),
        both_{loop.body.inputs, joined(loop.body.outputs, call(loop.condition, loop.body.inputs))},
        operands_(std::move(operands)),
        is_fixed_(std::move(is_fixed)) {}

  Tensors run() && {
    sink_views();
    both_ = hoist_invariants(simplify(both_));
    hoist(find_hoisted());
    const Tensor truth = both_.outputs.back();
    both_.outputs.pop_back();
    return repeat_while({{both_.inputs, {truth}}, both_, loop_.carried, loop_.bound}, operands_);
  }

 private:
  void sink_views() {
    const Uses uses(both_);
    Renaming inside;
    Tensors inputs = both_.inputs;
    for (int n = loop_.carried; n < count(inputs); ++n) {
      const Tensor view = operands_[n];
      const auto looks_up = [&](const Node* user) {
        return user->as<Gather>() != nullptr && same(user->inputs[0], both_.inputs[n]);
      };
      if (as_view(view) == nullptr || uses.is_output(inputs[n]) ||
          !std::ranges::all_of(uses.users(inputs[n]), looks_up)) {
        continue;
      }
      operands_[n] = input_of(view);
      inputs[n] = input("", type_of(operands_[n]));
      inside.set({both_.inputs[n]}, Node::of(view).with_inputs({inputs[n]}));
    }
    both_ = {inputs, with_renamed_inputs(both_, inside).outputs};
  }

  struct Invariant {
    bool is_fixed = true;
    /// The elements of the largest operand of the loop that it comes from.
    double source_elements = 1;
  };

  std::optional<Invariant> as_invariant(const Node& node) const {
    Invariant found;
    for (const Tensor& operand : node.inputs) {
      const auto entry = invariants_.find(operand);
      if (entry == invariants_.end()) return std::nullopt;
      found.is_fixed &= entry->second.is_fixed;
      found.source_elements = std::max(found.source_elements, entry->second.source_elements);
    }
    const bool surely_runs = is_counted(loop_) && loop_.bound->bounds().low >= 1;
    if (any_within(node, calls_user_code) || (!surely_runs && any_within(node, may_fail_or_hang))) {
      return std::nullopt;
    }
    // A large value that is made from small ones, such as all their differences, is better fused.
    constexpr double cached_elements = 1 << 16;
    const double most = std::max(16 * found.source_elements, cached_elements);
    if (node.as<Map>() != nullptr && estimated_size(node.result()) > most) return std::nullopt;
    return found;
  }

  /// The invariant values that the rest of the loop reads, and that take work.
  Tensors find_hoisted() {
    for (int n = loop_.carried; n < count(operands_); ++n) {
      invariants_.emplace(both_.inputs[n], Invariant{is_fixed_[n], estimated_size(operands_[n])});
    }
    Tensors read = both_.outputs;
    for (const Node* node : topological_order(both_.outputs)) {
      if (node->as<Input>() != nullptr) continue;
      if (const std::optional<Invariant> found = as_invariant(*node)) {
        for (const Tensor& result : node->results()) invariants_.emplace(result, *found);
      } else {
        read = joined(std::move(read), node->inputs);
      }
    }
    Tensors hoisted;
    TensorSet seen;
    for (Tensor value : read) {
      if (!invariants_.contains(value)) continue;
      while (is_view_or_conversion(Node::of(value))) value = Tensor(input_of(value));
      if (as<Input>(value) != nullptr || invariants_.at(value).is_fixed) continue;
      if (seen.insert(value).second) hoisted.push_back(value);
    }
    return hoisted;
  }

  void hoist(const Tensors& hoisted) {
    const Tensors computed = call({both_.inputs, hoisted}, operands_);
    TensorMap<Tensor> parameters;
    for (const Tensor& value : hoisted) {
      both_.inputs.push_back(input("", type_of(value)));
      parameters.emplace(value, both_.inputs.back());
    }
    operands_ = joined(std::move(operands_), computed);
    both_ = rewrite(both_, [&](const Node& node, const Renaming& renamed) {
      Tensors results = node.with_inputs(renamed(node.inputs));
      for (int n = 0; n < count(results); ++n) {
        if (parameters.contains(node.result(n))) results[n] = parameters.at(node.result(n));
      }
      return results;
    });
  }

  const While& loop_;
  Function both_;
  Tensors operands_;
  const std::vector<bool> is_fixed_;
  TensorMap<Invariant> invariants_;
};

}  // namespace

Function hoist_invariants(const Function& function) {
  const auto is_candidate = [](const Node* node) {
    return node->as<While>() != nullptr && !binds_within(*node);
  };
  if (std::ranges::none_of(topological_order(function.outputs), is_candidate)) return function;
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!is_candidate(&node)) return std::nullopt;
        const auto is_fixed = [&](const Tensor& operand) { return fixed.contains(operand); };
        return InvariantMover(*node.as<While>(), renamed(node.inputs),
                              map_each(node.inputs, is_fixed))
            .run();
      });
}

}  // namespace plait
