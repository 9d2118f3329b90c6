#include "backends/cpu/whole_loops/loop_nest.h"
#include "graph/primitives.h"
#include "passes/passes.h"

namespace plait::cpu {
namespace {

/// Gives a loop the form that a kernel is written from: primitives of plain types, without repeated
/// or dead work, and with inputs of their own in each nested function.
class LoopOpener {
 public:
  explicit LoopOpener(bool keeps_batch_composites)
      : keeps_batch_composites_(keeps_batch_composites) {}

  /// Gives nothing if the loop has strings, which the program would have to keep alive.
  std::optional<Tensors> open(const Node& loop, const Tensors& operands) {
    Tensors results = Node::make(opened_operation(loop), operands, loop.types);
    return strings_.empty() ? std::optional(results) : std::nullopt;
  }

 private:
  Operation opened_operation(const Node& node) {
    return with_nested_functions(node, [&](const Function& nested) { return opened(nested); });
  }

  Function opened(const Function& function) {
    const Function copy = trace_like(function.inputs, std::bind_front(call, function));
    const Function plain = decompose(copy, [&](const Composite& whole) {
      return keeps_batch_composites_ &&
             (whole.name == any_position_name || whole.name == repeat_active_name);
    });
    const Function pruned = prune_control_flow(merge_loops(simplify(lower_types(plain, strings_))));
    return rewrite(pruned,
                   [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                     if (!is_control_flow(node)) return std::nullopt;
                     return Node::make(opened_operation(node), renamed(node.inputs), node.types);
                   });
  }

  bool keeps_batch_composites_;
  std::vector<Array> strings_;
};

/// Rules out, before any work is spent on it, a loop that no kernel could run.
bool may_be_one_kernel(const Node& node) {
  constexpr int most_nodes = 8000;
  const While& loop = *node.as<While>();
  const Nodes inside = joined(nodes_within(loop.condition), nodes_within(loop.body));
  const auto any_is = [&](const auto& test) { return std::ranges::any_of(inside, test); };
  const auto needs_runtime = [](const Node* inner) {
    return (is_host_step(*inner) && !is_control_flow(*inner)) || inner->as<Sort>() != nullptr;
  };
  const auto calls_user = [](const Node* inner) { return is_map(inner->result(), MapOp::Call); };
  const auto is_open = [](const Node* inner) {
    return inner->as<While>() != nullptr && !is_counted(*inner->as<While>());
  };
  // A scalar function that has thrown gives zeros, on which a loop might never end.
  return count(inside) <= most_nodes && !any_is(needs_runtime) &&
         !(any_is(calls_user) && (is_open(&node) || any_is(is_open)));
}

struct LoopChoice {
  Tensor result;
  std::vector<int> batch_axes;
  double time;
};

/// Tries the batch along one axis of one result. The other results have it where they can.
std::optional<LoopChoice> try_batch(const Node& node, int first, int axis, const Target& target) {
  LoopNest nest(node);
  if (!nest.batch_along(first, axis)) return std::nullopt;
  for (int n = 0; n < count(node.types); ++n) {
    if (nest.has_axis_for(n)) continue;
    const Shape& shape = node.types[n].shape;
    const int skipped = n < node.as<While>()->carried ? 0 : 1;
    const auto found = std::find(shape.begin() + skipped, shape.end(), nest.batch());
    const bool has_batch = axis != no_axis && found != shape.end();
    if (!nest.batch_along(n, has_batch ? static_cast<int>(found - shape.begin()) : no_axis)) {
      return std::nullopt;
    }
  }
  const std::optional<LoopCost> cost =
      nest.may_decide_for_each_vector() ? estimate_cost(nest) : std::nullopt;
  if (!cost) return std::nullopt;
  const int lanes = std::min(batch_lanes(nest, *cost, target), target.lanes(DType::Float32));
  const double time =
      cost->time * std::ceil(estimate(nest.batch()) / lanes) * (lanes > 1 ? 1.5 : 1);
  if (time > cost->dispatched_time) return std::nullopt;
  const auto axis_of = [&](const Tensor& result) { return nest.batch_axis(result); };
  return LoopChoice{node.result(), map_each(node.results(), axis_of), time};
}

/// Every axis of the largest carried value is a candidate for the batch.
std::vector<LoopChoice> choices_for(const Node& node, const Target& target) {
  const std::vector<int> carried = sequence(0, std::max(node.as<While>()->carried, 1));
  const int largest = std::ranges::max(
      carried, {}, [&](int n) { return estimate(element_count(node.types[n].shape)); });
  std::vector<LoopChoice> choices;
  const Shape& shape = node.types[largest].shape;
  for (int axis = no_axis; axis < count(shape); ++axis) {
    constexpr int64_t smallest_batch = 4;
    if (axis != no_axis && shape[axis].bounds().high < smallest_batch) continue;
    if (auto choice = try_batch(node, largest, axis, target)) choices.push_back(*choice);
  }
  return choices;
}

bool has_batch_composites(const Node& node) {
  const While& loop = *node.as<While>();
  return std::ranges::any_of(
      joined(nodes_within(loop.condition), nodes_within(loop.body)),
      [](const Node* inner) { return as_composite(inner->result(), any_position_name); });
}

}  // namespace

Function claim_whole_loops(const Function& function, const Target& target) {
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (node.as<While>() == nullptr || !may_be_one_kernel(node)) return std::nullopt;
        std::vector<LoopChoice> choices;
        for (const bool keeps_composites : {false, true}) {
          if (keeps_composites && !has_batch_composites(node)) continue;
          if (const auto opened = LoopOpener(keeps_composites).open(node, renamed(node.inputs))) {
            choices = joined(std::move(choices), choices_for(Node::of(opened->front()), target));
          }
        }
        if (choices.empty()) return std::nullopt;
        const LoopChoice best = std::ranges::min(choices, {}, &LoopChoice::time);
        While loop = *as<While>(best.result);
        loop.batch_axes = best.batch_axes;
        return Node::make(std::move(loop), renamed(node.inputs), node.types);
      });
}

}  // namespace plait::cpu
