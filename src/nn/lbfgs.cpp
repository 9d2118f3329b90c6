#include "ops/core/core.h"
#include "plait/control_flow.h"
#include "plait/linear_algebra.h"
#include "plait/optim.h"
#include "plait/transforms.h"

// Each round of the loop tries one point, so the loss is in the program once. The line search
// doubles and bisects until Wolfe's conditions hold.

namespace plait::optim {

using namespace ops;

namespace {

constexpr double sufficient_decrease = 1e-4;
constexpr double sufficient_flattening = 0.9;
constexpr int64_t most_trials = 50;

/// What the loop carries. All parameters are one vector.
struct Search {
  static Search of(const Tensors& x) {
    return {x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10]};
  }
  Tensors all() const {
    return {point,    loss,   gradient,   direction, length, too_short,
            too_long, trials, iterations, steps,     changes};
  }

  /// The best point so far.
  Tensor point;
  Tensor loss;
  Tensor gradient;
  /// The line that is being searched, with the length to try next and the bounds found so far.
  Tensor direction;
  Tensor length;
  Tensor too_short;
  Tensor too_long;
  Tensor trials;
  /// It is -1 until the loss at the start is known.
  Tensor iterations;
  /// The latest steps, and the changes of the gradient along them. Each is a ring of rows, in which
  /// the unused rows are zeros.
  Tensor steps;
  Tensor changes;
};

/// The two-loop recursion, which multiplies the gradient by the estimate of the inverse Hessian.
Tensor descent_direction(const Search& search) {
  const Size history = search.steps.size(0);
  const auto pair_at = [&](const Tensor& age) {
    const Tensor row = remainder(search.iterations - age, history);
    const Tensor step = take(search.steps, row, 0);
    const Tensor change = take(search.changes, row, 0);
    const Tensor curvature = vecdot(step, change);
    return std::tuple(step, change, where(curvature > 0, 1 / curvature, 0));
  };
  const Tensor ages = arange(history);
  const Scanned projected = scan(
      [&](const Tensors& q, const Tensors& age) -> Scanned {
        const auto [step, change, inverse] = pair_at(age[0]);
        const Tensor share = vecdot(step, q[0]) * inverse;
        return {{q[0] - change * share}, {share}};
      },
      {search.gradient}, {ages});
  const auto [latest_step, latest_change, latest_inverse] = pair_at(size_value(0));
  const Tensor scale =
      where(latest_inverse > 0, 1 / (latest_inverse * vecdot(latest_change, latest_change)),
            minimum(1 / vector_norm(search.gradient), 1));
  const Scanned restored = scan(
      [&](const Tensors& r, const Tensors& row) -> Scanned {
        const auto [step, change, inverse] = pair_at(row[0]);
        return {{r[0] + step * (row[1] - vecdot(change, r[0]) * inverse)}, {}};
      },
      {projected.carry[0] * scale}, {ages, projected.ys[0]}, std::nullopt, /*reverse=*/true);
  return -restored.carry[0];
}

Search accepted(Search search, const Tensor& point, const Tensor& loss, const Tensor& gradient) {
  const Tensor row = remainder(search.iterations + 1, search.steps.size(0));
  search.steps = index_put(search.steps, {row}, point - search.point);
  search.changes = index_put(search.changes, {row}, gradient - search.gradient);
  search.iterations = search.iterations + 1;
  search.point = point;
  search.loss = loss;
  search.gradient = gradient;
  search.direction = descent_direction(search);
  search.length = scalar_like(loss, 1);
  search.too_short = scalar_like(loss, 0);
  search.too_long = scalar_like(loss, infinity);
  search.trials = size_value(0);
  return search;
}

Tensors after_trial(const Search& search, const Tensor& point, const Tensor& loss,
                    const Tensor& gradient) {
  const Tensor slope = vecdot(search.gradient, search.direction);
  const Tensor new_slope = vecdot(gradient, search.direction);
  // Near a minimum, rounding hides the decrease of the loss, and only the slope can show it.
  const Tensor is_level =
      abs(loss - search.loss) <= abs(search.loss) * (16 * finfo(loss.dtype()).eps);
  const Tensor is_lower = isfinite(new_slope) &
                          where(is_level, new_slope <= slope * (2 * sufficient_decrease - 1),
                                loss <= search.loss + search.length * slope * sufficient_decrease);
  const Tensor is_flatter = new_slope >= slope * sufficient_flattening;
  const auto try_again = [&](const Tensors& all) {
    Search next = Search::of(all);
    next.too_short = where(is_lower, next.length, next.too_short);
    next.too_long = where(is_lower, next.too_long, next.length);
    next.length =
        where(isinf(next.too_long), next.length * 2, (next.too_short + next.too_long) * 0.5);
    next.trials = next.trials + 1;
    return next.all();
  };
  const auto accept = [&](const Tensors& all) {
    return accepted(Search::of(all), point, loss, gradient).all();
  };
  return cond((is_lower & is_flatter) | (search.iterations < 0), accept, try_again, search.all());
}

}  // namespace

LBFGS::LBFGS(const NamedVariables& parameters, const LBFGSOptions& options) : options_(options) {
  if (parameters.empty()) throw ArgumentError("the optimiser has no parameters");
  if (options.max_iterations < 0 || options.history_size < 1 || !(options.tolerance >= 0)) {
    throw ArgumentError(
        "LBFGS: max_iterations and tolerance must not be negative, and history_size must be "
        "positive");
  }
  for (const auto& [name, parameter] : parameters) {
    check_floats(parameter.value(), "the parameter " + quote(name));
    parameters_.push_back(parameter);
  }
}

Minimum LBFGS::minimize(const std::function<Tensor()>& loss) const {
  const auto as_vector = [](const Tensors& values) {
    return concat(map_each(values, [](const Tensor& x) { return flatten(widen(x)); }), 0);
  };
  const Tensors models = map_each(parameters_, std::mem_fn(&Variable::value));
  const auto move_to = [&](const Tensor& point) {
    Tensors values;
    Expr first = 0;
    for (const Tensor& model : models) {
      const Expr size = element_count(shape_of(model));
      values.push_back(
          cast(reshape(narrow(point, 0, first, size), shape_of(model)), model.dtype()));
      first = first + size;
    }
    assign(parameters_, values);
  };
  const auto has_converged = [&](const Search& search) {
    return all(abs(search.gradient) <= options_.tolerance) & isfinite(search.loss);
  };
  const auto goes_on = [&](const Tensors& state) {
    const Search search = Search::of(state);
    return (search.iterations < 0) | ((!has_converged(search)) & (search.trials < most_trials) &
                                      (search.iterations < options_.max_iterations));
  };
  const auto try_one = [&](const Tensors& state) {
    const Search search = Search::of(state);
    const Tensor point = search.point + search.direction * search.length;
    move_to(point);
    const auto [value, gradients] = value_and_grad(loss, parameters_);
    return after_trial(search, point, reshape(cast(value, point.dtype()), {}),
                       as_vector(gradients));
  };
  const Tensor start = as_vector(models);
  const Tensor zero = scalar_like(start, 0);
  const Tensor none = zeros_like(start);
  const Tensor history = zeros({options_.history_size, start.size(0)}, start.dtype());
  const Search initial{start, zero,          none,           none,    zero,   zero,
                       zero,  size_value(0), size_value(-1), history, history};
  const Search last = Search::of(while_loop(goes_on, try_one, initial.all()));
  move_to(last.point);
  return {last.loss, last.iterations, has_converged(last)};
}

}  // namespace plait::optim
