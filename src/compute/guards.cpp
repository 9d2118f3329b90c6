#include "compute/axes.h"
#include "graph/known_values.h"
#include "graph/traversal.h"
#include "ops/core/core.h"

namespace plait {
namespace {

using namespace ops;

/// A condition of rank 0, with the value that it has wherever some tensor is needed.
struct Premise {
  friend bool operator==(const Premise& left, const Premise& right) {
    return same(left.condition, right.condition) && left.is_true == right.is_true;
  }

  Tensor condition;
  bool is_true;
};

using Premises = std::vector<Premise>;

/// The tensor of rank 0 that `tensor` repeats, or itself.
Tensor unbroadcast(const Tensor& tensor) {
  return as_view(tensor) != nullptr && rank_of(input_of(tensor)) == 0 ? input_of(tensor) : tensor;
}

class ReadGuard {
 public:
  explicit ReadGuard(const Function& formula) {
    const Nodes order = topological_order(formula.outputs);
    for (const Node* node : order) find_formula(node->result());
    for (auto node = order.rbegin(); node != order.rend(); ++node) pass_premises_on(**node);
  }

  std::optional<Tensors> operator()(const Node& node, const Renaming& renamed) {
    const auto* lookup = node.as<Gather>();
    if (lookup == nullptr) return std::nullopt;
    const Premises& premises = premises_[&node];
    const std::vector<Expr> facts = facts_of(premises);
    const auto where_needed = [&](Tensor value) {
      const Tensor zero = zeros_of({value.dtype(), {}});
      for (const auto& [condition, is_true] : premises) {
        value = where(renamed(condition), is_true ? value : zero, is_true ? zero : value);
      }
      return value;
    };
    Tensor source = renamed(node.inputs[0]);
    Tensors places = renamed(part(node.inputs, 1));
    for (int n = 0; n < count(places); ++n) {
      const std::optional<Expr> index = formula(node.inputs[n + 1]);
      if (index && open_window(source, lookup->axes[n], *index, facts, places[n])) continue;
      places[n] = where_needed(places[n]);
    }
    // Arithmetic on a discarded element may give a NaN, which must not flow back into the source.
    const Tensor element = gather(source, lookup->indices, lookup->axes, places);
    return Tensors{is_inexact(element.dtype()) ? where_needed(element) : element};
  }

 private:
  std::optional<Expr> formula(const Tensor& tensor) const {
    const auto found = formulas_.find(unbroadcast(tensor));
    return found == formulas_.end() ? std::nullopt : std::optional(found->second);
  }

  void find_formula(const Tensor& tensor) {
    if (type_of(tensor) != TensorType{DType::Int64, {}}) return;
    std::optional<Expr> value = formula_of(tensor);
    if (const std::optional<Expr> extent = extent_of_axis(tensor)) {
      value = Expr::index(count(formulas_), *extent);
    }
    if (const auto* arithmetic = as<Map>(tensor)) {
      std::vector<Expr> operands;
      for (const Tensor& operand : Node::of(tensor).inputs) {
        if (!formula(operand)) return;
        operands.push_back(*formula(operand));
      }
      value = combine_formulas(arithmetic->op, operands);
    }
    if (value) formulas_.emplace(tensor, *value);
  }

  /// A node may count on the premises that all its readers can count on.
  void pass_premises_on(const Node& node) {
    for (int position = 0; position < count(node.inputs); ++position) {
      Premises premises = premises_[&node];
      const Tensor condition = unbroadcast(node.inputs[0]);
      if (is_map(node.result(), MapOp::Select) && position > 0 && rank_of(condition) == 0) {
        premises.push_back({condition, position == 1});
      }
      Premises& shared =
          premises_.emplace(&Node::of(node.inputs[position]), premises).first->second;
      std::erase_if(shared, [&](const Premise& premise) { return !contains(premises, premise); });
    }
  }

  /// Gives formulas that are not negative wherever all of `pending` hold.
  std::vector<Expr> facts_of(Premises pending) const {
    std::vector<Expr> facts;
    TensorSet seen_true;
    TensorSet seen_false;
    while (!pending.empty()) {
      const Tensor condition = pending.back().condition;
      const bool is_true = pending.back().is_true;
      pending.pop_back();
      if (!(is_true ? seen_true : seen_false).insert(condition).second) continue;
      const Tensors& operands = Node::of(condition).inputs;
      if (is_map(condition, MapOp::Not)) {
        pending.push_back({operands[0], !is_true});
      } else if (is_map(condition, is_true ? MapOp::And : MapOp::Or)) {
        for (const Tensor& operand : operands) pending.push_back({operand, is_true});
      } else {
        add_comparison(condition, is_true, facts);
      }
    }
    return facts;
  }

  /// Adds what follows from the condition having this value, if it compares two formulas.
  void add_comparison(const Tensor& condition, bool is_true, std::vector<Expr>& facts) const {
    const Tensors& operands = Node::of(condition).inputs;
    const auto* comparison = as<Map>(condition);
    if (comparison == nullptr || !is_comparison(comparison->op) || !formula(operands[0]) ||
        !formula(operands[1]))
      return;
    const Expr gap = *formula(operands[1]) - *formula(operands[0]);
    if (comparison->op != MapOp::Equal) {
      const Expr margin = comparison->op == MapOp::Less ? gap - 1 : gap;
      return facts.push_back(is_true ? margin : -margin - 1);
    }
    for (const Expr& side : {gap, -gap}) {
      if (is_true || is_nonnegative(side)) facts.push_back(is_true ? side : side - 1);
    }
  }

  /// If `index` is in range wherever it counts, narrows or pads `source` to exactly the positions
  /// that it takes, and moves `place` to match. Then the read is plainly in range everywhere.
  static bool open_window(Tensor& source, int axis, const Expr& index,
                          const std::vector<Expr>& facts, Tensor& place) {
    const Expr last = shape_of(source)[axis] - 1;
    const std::optional<Expr> low = index_free_bound(index, false);
    const std::optional<Expr> high = index_free_bound(index, true);
    if (!low || !high) return false;
    Shape shape = shape_of(source);
    shape[axis] = maximum(*high - *low + 1, Expr(0));
    Indices at = identity_indices(shape);
    at[axis] = at[axis] + *low;
    std::vector<Expr> conditions;
    for (const bool is_lower : {true, false}) {
      const auto margin = [&](const Expr& value) { return is_lower ? value : last - value; };
      const auto proves = [&](const Expr& fact) { return is_nonnegative(margin(index) - fact); };
      const Expr worst = margin(is_lower ? *low : *high);
      if (!is_nonnegative(worst) && std::ranges::any_of(facts, proves)) {
        conditions.push_back(margin(at[axis]));
      } else if (!holds_before_call(worst)) {
        return false;
      }
    }
    source = reindex_or(source, shape, at, conditions, zeros_of({source.dtype(), {}}));
    place = place - size_value(*low);
    return true;
  }

  static bool holds_before_call(const Expr& margin) {
    return depends_on_data(margin) ? is_nonnegative(margin) : assume_at_least(margin, 0);
  }

  /// The formulas of the indices, and of what is computed from them.
  TensorMap<Expr> formulas_;
  std::unordered_map<const Node*, Premises> premises_;
};

}  // namespace

Function guard_reads(const Function& formula) {
  ReadGuard guard(formula);
  return rewrite(formula, std::ref(guard));
}

}  // namespace plait
