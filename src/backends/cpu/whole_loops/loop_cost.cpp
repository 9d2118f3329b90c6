#include "backends/cpu/schedules.h"
#include "backends/cpu/whole_loops/loop_nest.h"
#include "graph/primitives.h"

// Which loops a kernel can run, and about how long it takes.

namespace plait::cpu {
namespace {

/// The time that LLVM takes grows faster than a kernel, and is about a second at this size.
constexpr double loop_size_limit = 3000;
/// The operations that fit in the time of one launch of a small kernel.
constexpr double launch_cost = 100;
/// How many elements at a time a small kernel gets through, with its loads and stores.
constexpr double dispatched_width = 3;
constexpr double costly_map_cost = 16;
/// The rounds of a loop whose length is not known.
constexpr double usual_rounds = 32;
constexpr int64_t most_unrolled_rounds = 8;

double all_elements(const Tensor& tensor) { return estimate(element_count(shape_of(tensor))); }

/// A kernel's vectors run along the last axis, so a short one leaves lanes idle.
double vector_width_for(const Tensor& result) {
  const std::vector<int> axes = varying_axes(shape_of(result));
  const bool is_short = axes.size() > 1 && estimate(shape_of(result)[axes.back()]) < 4;
  return is_short ? 1 : dispatched_width;
}

class CostEstimator {
 public:
  explicit CostEstimator(const LoopNest& nest) : nest_(nest) {}

  std::optional<LoopCost> of_loop(const Node& node) const {
    const While& loop = *node.as<While>();
    const std::optional<LoopCost> condition = of_function(loop.condition, {});
    const std::optional<LoopCost> body =
        of_function(loop.body, part(loop.body.inputs, 0, loop.carried));
    if (!condition || !body) return std::nullopt;
    LoopCost round{condition->size + body->size, condition->time + body->time,
                   (is_counted(loop) ? 0 : condition->dispatched_time) + body->dispatched_time};
    for (int n = 0; n < count(loop.body.outputs); ++n) {
      const Tensor& next = loop.body.outputs[n];
      if (n < loop.carried && !nest_.is_small(loop.body.inputs[n])) {
        if (!same(first_version(next), loop.body.inputs[n])) return std::nullopt;
      } else if (n >= loop.carried) {
        if (nest_.holding(next) == Holding::Table) return std::nullopt;
        const Tensor stack = node.result(n);
        round.time += estimate(element_count(part(nest_.own_shape(stack), 1))) * access_cost(stack);
      }
    }
    const bool is_known = loop.bound && loop.bound->constant();
    const double rounds = is_known ? static_cast<double>(loop.bound->offset()) : usual_rounds;
    const bool unrolls = is_known && is_counted(loop) &&
                         loop.bound->offset() <= most_unrolled_rounds &&
                         round.size * rounds <= loop_size_limit / 2;
    return LoopCost{unrolls ? round.size * rounds : round.size, round.time * rounds,
                    round.dispatched_time * rounds, round.time, unrolls};
  }

  /// Whether the kernel can hold each of a branch's or a loop's large results.
  bool has_tables_for(const Node& node) const {
    const auto* loop = node.as<While>();
    for (int n = 0; n < count(node.types); ++n) {
      const Tensor result = node.result(n);
      const bool is_stack = loop != nullptr && n >= loop->carried;
      if (is_stack) {
        const Shape row = part(nest_.own_shape(result), 1);
        if (!is_static(row) || element_count(row).offset() > loop_size_limit / 8) return false;
      } else if (!nest_.is_small(result)) {
        const std::optional<int> earlier = earlier_version(result);
        if (loop == nullptr &&
            (!earlier || nest_.holding(node.inputs[*earlier]) != Holding::Table)) {
          return false;
        }
        // All tasks would write the same memory.
        if (&node == &nest_.loop() && nest_.batch() != 1 && nest_.batch_axis(result) == no_axis) {
          return false;
        }
      }
    }
    const Tensors tables = nest_.overwritten_by(node);
    return TensorSet(tables.begin(), tables.end()).size() == tables.size();
  }

 private:
  /// The lanes of a batch lie apart in memory, and in a wide batch each round is on other pages.
  double access_cost(const Tensor& value) const {
    if (nest_.batch_axis(value) == no_axis) return 2;
    const std::optional<Expr>& rounds = nest_.loop().as<While>()->bound;
    const bool is_long = !rounds || rounds->bounds().high > most_unrolled_rounds;
    return is_long && estimate(nest_.batch()) >= 1024 ? 40 : 8;
  }

  /// Of the function's inputs, only `writable` may be overwritten.
  std::optional<LoopCost> of_function(const Function& function, const Tensors& writable) const {
    const std::optional<Nodes> order = nest_.order_of(function);
    if (!order) return std::nullopt;
    LoopCost total{0, 0, launch_cost * count(function.outputs)};
    for (const Node* node : *order) {
      for (const Tensor& table : nest_.overwritten_by(*node)) {
        if (as<Input>(table) != nullptr && !position_among(writable, table)) return std::nullopt;
      }
      const std::optional<LoopCost> cost = of_node(*node);
      if (!cost) return std::nullopt;
      total = {total.size + cost->size, total.time + cost->time,
               total.dispatched_time + cost->dispatched_time};
      if (total.size > loop_size_limit) return std::nullopt;
    }
    return total;
  }

  std::optional<LoopCost> of_branch(const Node& node) const {
    const Tensors tables = nest_.overwritten_by(node);
    LoopCost total{0, 0, 5 * launch_cost};
    for (const Function& body : node.as<Branch>()->cases) {
      const auto own = [&](const Tensor& table) {
        return body.inputs[position_among(part(node.inputs, 1), table).value()];
      };
      const std::optional<LoopCost> cost = of_function(body, map_each(tables, own));
      if (!cost) return std::nullopt;
      total = {total.size + cost->size, std::max(total.time, cost->time),
               std::max(total.dispatched_time, 5 * launch_cost + cost->dispatched_time)};
    }
    return total;
  }

  std::optional<LoopCost> of_node(const Node& node) const {
    const Tensor result = node.result();
    if (is_control_flow(node)) {
      if (!has_tables_for(node)) return std::nullopt;
      return node.as<While>() != nullptr ? of_loop(node) : of_branch(node);
    }
    // A constant is written into the code.
    if (node.as<Constant>() != nullptr && !nest_.is_small(result)) return std::nullopt;
    if (node.inputs.empty()) return LoopCost();
    const Holding holding = nest_.holding(result);
    const bool reads_table = nest_.holding(node.inputs[0]) == Holding::Table;
    if (holding == Holding::OnDemand) return reads_table ? std::nullopt : std::optional(LoopCost());
    if (holding == Holding::Table && (node.as<Scatter>() == nullptr || !reads_table)) {
      return std::nullopt;
    }
    const std::optional<Work> work = work_of(node);
    if (!work) return std::nullopt;
    const bool is_scatter = node.as<Scatter>() != nullptr;
    const double own = estimate(
        element_count(is_scatter ? nest_.own_updates(node).second : nest_.own_shape(result)));
    const double all = all_elements(is_scatter ? node.inputs[1] : result);
    return LoopCost{own * work->each, own * (work->each + work->accesses),
                    all * work->dispatched_each / vector_width_for(result) +
                        (work->is_own_kernel ? launch_cost : 0)};
  }

  /// What a node does for each element of its result, or a scatter for each update.
  struct Work {
    double each = 1;
    double dispatched_each = each;
    bool is_own_kernel = false;
    double accesses = 0;
  };

  /// A position that is not known beforehand chooses among registers by comparing it with each.
  Work indexed_work(const Node& node) const {
    const bool is_own_kernel = node.as<Scatter>() != nullptr;
    const Tensor& table = node.inputs[0];
    if (nest_.holding(table) != Holding::Registers) {
      return {2, 1, is_own_kernel, access_cost(node.result())};
    }
    double choices = 1;
    for (const int axis : indexed_axes(node)) choices *= estimate(shape_of(table)[axis]);
    return {choices, 1, is_own_kernel};
  }

  std::optional<Work> work_of(const Node& node) const {
    const Tensor result = node.result();
    if (const auto* map = node.as<Map>()) {
      return Work{is_function_call(map->op) ? costly_map_cost : 1};
    }
    if (node.as<Reindex>() != nullptr || node.as<Concat>() != nullptr) return Work{0};
    if (node.as<Gather>() != nullptr) return indexed_work(node);
    if (node.as<Scatter>() != nullptr) {
      if (!LoopNest::is_small(nest_.own_updates(node).second)) return std::nullopt;
      return indexed_work(node);
    }
    if (node.as<Scan>() != nullptr) return Work{1, 1, true};
    if (const auto* reduction = node.as<Reduce>()) {
      const Expr terms = element_count(pick(shape_of(node.inputs[0]), reduction->axes));
      if (!terms.constant()) return std::nullopt;
      return Work{estimate(terms), estimate(terms), true};
    }
    if (is_plain_contraction(node)) {
      const Expr& depth = shape_of(node.inputs[0]).back();
      if (!depth.constant()) return std::nullopt;
      return Work{estimate(depth), estimate(depth) / 4, true};
    }
    if (as_composite(result, any_position_name) != nullptr) return Work{2, 2, true};
    if (as_composite(result, repeat_active_name) != nullptr) return Work{4, 2, true};
    return std::nullopt;
  }

  const LoopNest& nest_;
};

}  // namespace

std::optional<LoopCost> estimate_cost(const LoopNest& nest) {
  const CostEstimator estimator(nest);
  if (!estimator.has_tables_for(nest.loop())) return std::nullopt;
  return estimator.of_loop(nest.loop());
}

bool is_unrolled(const LoopNest& nest, const Node& loop) {
  const std::optional<LoopCost> cost = CostEstimator(nest).of_loop(loop);
  return cost && cost->is_unrolled;
}

/// A round of few operations is one chain of dependent ones, so several vectors run side by side.
int batch_lanes(const LoopNest& nest, const LoopCost& cost, const Target& target) {
  const bool is_short_and_wide = cost.size <= 64 && nest.batch().bounds().low >= 256;
  return fit_lanes(target.lanes(DType::Float32) * (is_short_and_wide ? 4 : 1), nest.batch());
}

}  // namespace plait::cpu
