#include "autodiff/rules.h"
#include "graph/rows.h"
#include "ops/core/core.h"

// The transpose of a view. For each element of the source, it solves the view's equations for the
// positions that read it, so that the cotangent is another view, summed over any unknowns that are
// left free: the axes of a broadcast, or the offsets within overlapping windows. Only a view that
// resists this is scattered.

namespace plait {
namespace {

using namespace ops;

/// Finds an axis of the view that its indices divide evenly in two.
std::optional<std::pair<int, Expr>> find_division(const Expr& value) {
  for (const Term& term : value.terms()) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind != Atom::Kind::FloorDivide && atom->kind != Atom::Kind::Modulo) continue;
      const Atom* variable = atom->left.atom();
      if (variable != nullptr && variable->kind == Atom::Kind::Index &&
          !atom->right.has_indices() && modulo(variable->left, atom->right) == 0) {
        return std::pair(variable->id, atom->right);
      }
      if (auto inner = find_division(atom->left)) return inner;
    }
  }
  return std::nullopt;
}

/// Splits axes of the cotangent until the view's indices need no divisions, as far as that goes.
void split_divided_axes(Reindex& view, Tensor& cotangent) {
  for (int index = 0; index < count(view.indices) && rank_of(cotangent) < maximum_rank;) {
    const auto division = find_division(view.indices[index]);
    if (!division) {
      ++index;
      continue;
    }
    const auto& [axis, divisor] = *division;
    Shape shape = shape_of(cotangent);
    shape[axis] = floor_divide(shape[axis], divisor);
    shape.insert(shape.begin() + axis + 1, divisor);
    Indices old = identity_indices(shape);
    old[axis] = old[axis] * divisor + old[axis + 1];
    old.erase(old.begin() + axis + 1);
    view = {substitute_indices(view.indices, old), substitute_indices(view.conditions, old)};
    cotangent = reindex(cotangent, shape, old);
  }
}

class ViewSolver {
 public:
  ViewSolver(const Shape& unknowns, const Shape& source)
      : domain(source), extents_(unknowns), solution_(unknowns.size()) {}

  /// Solves `index` = `target`, which is in terms of the domain. False if it is not linear.
  bool solve(const Expr& index, const Expr& target) {
    Expr offset = index;
    Expr rest = target;
    std::vector<Unknown> open;
    for (const int axis : varying_axes(extents_)) {
      const std::optional<Expr> stride = stride_of(index, axis);
      if (!stride || stride->has_indices()) return false;
      offset = offset - *stride * Expr::index(axis, extents_[axis]);
      if (*stride == 0 || solution_[axis]) {
        rest = rest - *stride * solution_[axis].value_or(0);
      } else if (is_nonnegative(*stride)) {
        open.push_back({axis, *stride, false});
      } else if (is_nonnegative(-*stride)) {
        open.push_back({axis, -*stride, true});
        rest = rest - *stride * (extents_[axis] - 1);
      } else {
        return false;
      }
    }
    rest = rest - offset;
    while (!open.empty()) rest = eliminate_one(open, rest);
    conditions.insert(conditions.end(), {rest, -rest});
    return true;
  }

  /// Unknowns that no equation mentions are free too.
  Indices finish() {
    for (const int axis : varying_axes(extents_)) {
      if (!solution_[axis]) solution_[axis] = free_variable(axis);
    }
    return map_each(solution_, [](const std::optional<Expr>& value) { return value.value_or(0); });
  }

  /// The source's axes, and then the free ones.
  Shape domain;
  std::vector<Expr> conditions;

 private:
  struct Unknown {
    int axis;
    Expr stride;
    bool runs_backwards;
  };

  Expr free_variable(int axis) {
    domain.push_back(extents_[axis]);
    return Expr::index(count(domain) - 1, extents_[axis]);
  }

  /// Whether one step of `candidate` outweighs all the other unknowns, as a leading digit does.
  bool is_leading(const Unknown& candidate, const std::vector<Unknown>& open) const {
    Expr margin = candidate.stride - 1;
    for (const Unknown& other : open) {
      if (other.axis != candidate.axis) margin = margin - other.stride * (extents_[other.axis] - 1);
    }
    return open.size() == 1 || is_nonnegative(margin);
  }

  /// Takes an unknown out of `open`, and returns what the others must add up to.
  Expr eliminate_one(std::vector<Unknown>& open, const Expr& total) {
    auto chosen =
        std::ranges::find_if(open, [&](const Unknown& one) { return is_leading(one, open); });
    const bool is_determined = chosen != open.end();
    if (!is_determined) {
      chosen = std::ranges::min_element(
          open, {}, [&](const Unknown& one) { return extents_[one.axis].bounds().high; });
    }
    const auto [axis, stride, runs_backwards] = *chosen;
    open.erase(chosen);
    const Expr value = is_determined ? floor_divide(total, stride) : free_variable(axis);
    solution_[axis] = runs_backwards ? extents_[axis] - 1 - value : value;
    if (!is_determined) return total - stride * value;
    conditions.insert(conditions.end(), {total, extents_[axis] - 1 - value});
    return modulo(total, stride);
  }

  Shape extents_;
  std::vector<std::optional<Expr>> solution_;
};

/// `equations` give the view's position for each of `targets`.
std::optional<Tensor> invert(const Reindex& view, const Indices& equations, const Indices& targets,
                             const Shape& source, const Tensor& cotangent) {
  ViewSolver solver(shape_of(cotangent), source);
  for (int n = 0; n < count(equations); ++n) {
    if (!solver.solve(equations[n], targets[n])) return std::nullopt;
  }
  const Indices solution = solver.finish();
  if (count(solver.domain) > maximum_rank) return std::nullopt;
  std::vector<Expr> conditions =
      joined(solver.conditions, substitute_indices(view.conditions, solution));
  std::erase_if(conditions, is_nonnegative);
  // The algebra takes divisors to be positive, which those of an empty view are not.
  if (!conditions.empty()) conditions.push_back(element_count(shape_of(cotangent)) - 1);
  Tensor terms =
      reindex_or(cotangent, solver.domain, solution, conditions, zeros_of({cotangent.dtype(), {}}));
  const std::vector<int> free = sequence(count(source), count(solver.domain));
  if (free.empty()) return terms;
  return reshape(sum_over(terms, Sizes(free.begin(), free.end())), source);
}

/// Sums over the axes along which the view only repeats itself.
void sum_broadcasts(const Reindex& view, Tensor& cotangent) {
  Sizes repeated;
  for (const int axis : varying_axes(shape_of(cotangent))) {
    if (!uses_index(joined(view.indices, view.conditions), axis)) repeated.push_back(axis);
  }
  if (!repeated.empty()) cotangent = sum_over(cotangent, repeated);
}

}  // namespace

Tensor transpose_view(const Reindex& original, const Shape& source, const Tensor& given) {
  if (contains(source, 0) || contains(shape_of(given), 0)) return zeros_of({given.dtype(), source});
  Reindex view = original;
  Tensor cotangent = given;
  sum_broadcasts(view, cotangent);
  const Reindex whole = view;
  const Tensor summed = cotangent;
  const Shape& shape = shape_of(summed);
  const Indices targets = identity_indices(source);
  const Expr offset = flatten_index(view.indices, source);
  if (view.conditions.empty() && element_count(shape) == element_count(source) &&
      offset == flatten_index(identity_indices(shape), shape)) {
    return reshape(summed, source);
  }
  split_divided_axes(view, cotangent);
  if (auto inverse = invert(view, view.indices, targets, source, cotangent)) return *inverse;
  if (auto inverse = invert(whole, {offset}, {flatten_index(targets, source)}, source, summed)) {
    return *inverse;
  }
  return widened(summed, [&](const Tensor& wide) {
    return scatter_into(zeros_of({wide.dtype(), source}), wide,
                        {MapOp::Add, whole.indices, {}, whole.conditions});
  });
}

}  // namespace plait
