#include "graph/control_flow.h"

#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "base/narrow_types.h"
#include "ops/core/core.h"
#include "passes/passes.h"

// The reverse derivatives of branches and loops. That of a branch runs the forward work again. That
// of a loop has a twin of the loop record what the rounds need, and `merge_loops` later makes one
// loop of the two.

namespace plait {
namespace {

using namespace ops;

void check_repeatable(const Function& function) {
  for (const Node* node : topological_order(function.outputs)) {
    if (node->as<Bind>() == nullptr && !is_collective(*node)) continue;
    fail<UnsupportedError>(
        "a branch or a loop with {} cannot be differentiated in reverse",
        is_collective(*node) ? "an exchange between ranks" : "a size that depends on data");
  }
}

/// The positions of the flags that are set.
std::vector<int> positions_of(const std::vector<bool>& flags) {
  std::vector<int> positions = sequence(0, count(flags));
  std::erase_if(positions, [&](int position) { return !flags[position]; });
  return positions;
}

/// The inverse of `pick`, with the other places unset.
Tensors spread(const Tensors& tensors, const std::vector<int>& positions, int size) {
  Tensors all(size);
  for (int n = 0; n < count(positions); ++n) all[positions[n]] = tensors[n];
  return all;
}

Tensors totals_of(const Backward& backward) {
  return backward.totals.empty() ? Tensors(backward.inputs.size()) : backward.totals;
}

/// Which carried values the given cotangents reach, in however many rounds. Any other would get a
/// cotangent of zeros, and zero times an infinite slope is NaN.
std::vector<bool> reached_carries(const While& loop, const Tensors& cotangents) {
  std::vector<bool> is_reached = map_each(cotangents, Node::is_set);
  const auto is_exact = [](const Tensor& tensor) { return !is_inexact(tensor.dtype()); };
  for (std::vector<bool> before; before != is_reached;) {
    before = is_reached;
    const Nodes sources =
        topological_order(pick(loop.body.outputs, positions_of(before)), is_exact);
    for (int n = 0; n < loop.carried; ++n) {
      if (contains(sources, &Node::of(loop.body.inputs[n]))) is_reached[n] = true;
    }
  }
  return part(is_reached, 0, loop.carried);
}

/// Whether the backward pass should read a node's results from memory rather than compute them
/// again. `varying` are the tensors that would have to be recorded for that.
bool is_worth_recording(const Node& node, const TensorSet& varying) {
  constexpr double fewest_terms = 16;
  if (const auto* map = node.as<Map>()) return is_function_call(map->op);
  if (node.as<Contract>() != nullptr) {
    return estimate(shape_of(node.inputs[0]).back()) >= fewest_terms;
  }
  if (node.as<Reduce>() != nullptr || node.as<Gather>() != nullptr ||
      node.as<Reindex>() != nullptr) {
    return (node.as<Reduce>() != nullptr || varying.contains(node.inputs[0])) &&
           estimated_size({node.inputs[0]}) >= fewest_terms * estimated_size({node.result()});
  }
  if (const auto* whole = node.as<Composite>()) {
    const std::array cheap{any_position_name, repeat_active_name, stop_gradient_name};
    return !contains(cheap, whole->name);
  }
  return node.as<Concat>() == nullptr && node.as<Scatter>() == nullptr;
}

/// The values of a round that the backward pass would rather read than compute.
TensorSet find_recordable(const While& loop, const Tensors& forward_outputs,
                          const Function& backward) {
  TensorSet varying(loop.body.inputs.begin(), loop.body.inputs.begin() + loop.carried);
  TensorSet recordable;
  for (int n = 0; n < loop.carried; ++n) {
    if (!counter_step(loop, n)) recordable.insert(loop.body.inputs[n]);
  }
  const auto is_varying = [&](const Tensor& tensor) { return varying.contains(tensor); };
  for (const Node* node : topological_order(forward_outputs)) {
    if (std::ranges::none_of(node->inputs, is_varying)) continue;
    const Tensors results = node->results();
    if (is_worth_recording(*node, varying)) recordable.insert(results.begin(), results.end());
    varying.insert(results.begin(), results.end());
  }
  // What an inner branch or loop gathers for its own backward pass may be smaller than the operands
  // that it would gather that from.
  TensorSet late(backward.inputs.begin() + count(loop.body.inputs), backward.inputs.end());
  for (const Node* node : topological_order(backward.outputs)) {
    const Tensors results = node->results();
    if (std::ranges::any_of(node->inputs, [&](const Tensor& x) { return late.contains(x); })) {
      late.insert(results.begin(), results.end());
    } else if (is_control_flow(*node)) {
      const Tensors gathered =
          part(results, node->as<While>() != nullptr ? node->as<While>()->carried : 0);
      Tensors sources = node->inputs;
      std::erase_if(sources, std::not_fn(is_varying));
      if (estimated_size(gathered) < estimated_size(sources)) {
        recordable.insert(gathered.begin(), gathered.end());
      }
    }
  }
  return recordable;
}

/// The backward pass of one round. Its inputs are those of the body, the totals so far for the
/// operands `looked_up`, the cotangents of the body's outputs, and the recorded values.
struct ReverseRound {
  ReverseRound(const While& loop, const Tensors& cotangents, const std::vector<bool>& wanted,
               const std::vector<int>& looked_up) {
    const Tape tape(loop.body, loop.body.inputs, wanted);
    const Tensors totals =
        or_placeholders(Tensors(looked_up.size()), pick(loop.body.inputs, looked_up));
    const Tensors given =
        joined(joined(loop.body.inputs, totals), or_placeholders(cotangents, loop.body.outputs));
    const Tensors sums = tape.pull_back(cotangents, spread(totals, looked_up, count(wanted)));
    const Tensors outputs = pick(or_zeros(sums, loop.body.inputs), positions_of(wanted));
    const TensorSet recordable = find_recordable(loop, tape.outputs(), {given, outputs});
    Tensors candidates;
    Renaming renamed;
    const auto is_read = [&](const Tensor& tensor) {
      if (!recordable.contains(tensor)) return false;
      if (same(renamed(tensor), tensor)) {
        candidates.push_back(tensor);
        renamed.set({tensor}, {input("", type_of(tensor))});
      }
      return true;
    };
    for (const Node* node : topological_order(outputs, is_read)) {
      const Tensors results = node->with_inputs(renamed(node->inputs));
      for (int n = 0; n < count(results); ++n) {
        if (!recordable.contains(node->result(n))) renamed.set({node->result(n)}, {results[n]});
      }
    }
    // An inner branch or loop takes all its operands, until those that it has no use for are
    // pruned.
    function = prune_control_flow({joined(given, renamed(candidates)), renamed(outputs)});
    const Uses uses(function);
    std::erase_if(candidates, [&](const Tensor& x) { return uses.total(renamed(x)) == 0; });
    function.inputs = joined(given, renamed(candidates));
    recorded = candidates;
  }

  static Tensors or_placeholders(Tensors tensors, const Tensors& models) {
    for (int n = 0; n < count(tensors); ++n) {
      if (!Node::is_set(tensors[n])) tensors[n] = input("", type_of(models[n]));
    }
    return tensors;
  }

  Function function;
  /// Tensors of the loop's body.
  Tensors recorded;
};

/// Runs the loop again, and gives the number of its rounds and then a stack of each of `recorded`.
Tensors record_rounds(While loop, const Tensors& operands, const Tensors& recorded) {
  loop.body.outputs.resize(loop.carried);
  loop.body.outputs.push_back(to_tensor(true));
  for (const Tensor& value : recorded) {
    // Rounds of packed integers would not start on a byte.
    const DType dtype = value.dtype();
    loop.body.outputs.push_back(is_integer(dtype) ? cast(value, unpacked_type(dtype)) : value);
  }
  Tensors stacks = part(repeat_while(loop, operands), loop.carried);
  stacks[0] = is_counted(loop) ? size_value(loop.bound.value()) : sum(stacks[0]);
  return stacks;
}

}  // namespace

Tensors branch_cotangents(const Branch& node, const Backward& backward) {
  const Tensors operands = part(backward.inputs, 1);
  const std::vector<bool> wanted = part(backward.wanted, 1);
  const int outputs = count(backward.cotangents);
  const Tensors incoming = joined(backward.cotangents, part(totals_of(backward), 1));
  const std::vector<int> given = positions_of(map_each(incoming, Node::is_set));
  const Tensors all = joined(operands, pick(incoming, given));
  const auto backward_case = [&](const Function& forward) {
    check_repeatable(forward);
    return trace_like(all, [&](const Tensors& inside) {
      const Tensors arguments = part(inside, 0, count(operands));
      const Tensors passed = spread(part(inside, count(operands)), given, count(incoming));
      const Tensors sums = pull_back(recognised(forward), arguments, part(passed, 0, outputs),
                                     wanted, part(passed, outputs));
      return pick(or_zeros(sums, arguments), positions_of(wanted));
    });
  };
  const Tensors results = branch_with_lookups_apart(
      backward.inputs[0], map_each(node.cases, backward_case), operands, pick(incoming, given));
  return joined({Tensor()}, spread(results, positions_of(wanted), count(operands)));
}

/// A loop down the rounds. It carries the round's number and a cotangent for each operand: that of
/// a carried one is replaced in each round, and that of any other adds up.
Tensors while_cotangents(const While& loop, const Backward& backward) {
  if (!loop.bound) {
    throw UnsupportedError(
        "a loop without a bound on its rounds cannot be differentiated in reverse: give while_loop "
        "max_iterations, give fori_loop plain numbers, or use jvp");
  }
  check_repeatable(loop.body);
  const int operands = count(backward.inputs);
  const int results = count(backward.results);
  const std::vector<bool> is_reached = reached_carries(loop, backward.cotangents);
  const std::vector<bool> wanted = joined(is_reached, part(backward.wanted, loop.carried));
  const std::vector<int> tracked = positions_of(wanted);
  const std::vector<int> given = positions_of(
      joined(is_reached, map_each(part(backward.cotangents, loop.carried), Node::is_set)));
  std::vector<int> looked_up = positions_of(looked_up_inputs(loop.body));
  std::erase_if(looked_up, [&](int n) { return n < loop.carried || !wanted[n]; });
  const auto placeholder = [](const Tensor& model) { return input("", type_of(model)); };
  const ReverseRound reverse(
      loop, spread(map_each(pick(loop.body.outputs, given), placeholder), given, results), wanted,
      looked_up);
  const Tensors stacks = record_rounds(loop, backward.inputs, reverse.recorded);

  const Tensors initial =
      joined(part(backward.cotangents, 0, loop.carried), part(totals_of(backward), loop.carried));
  const Tensors state = joined({stacks[0]}, pick(or_zeros(initial, backward.inputs), tracked));
  const Tensors stacked_cotangents =
      part(or_zeros(backward.cotangents, backward.results), loop.carried);
  const Tensors all =
      joined(joined(state, backward.inputs), joined(stacked_cotangents, part(stacks, 1)));
  const auto body = [&](const Tensors& inside) {
    const Tensor round = inside[0] + -1;
    const Tensors sums = spread(part(inside, 1, count(state)), tracked, operands);
    Tensors arguments = part(inside, count(state), count(state) + operands);
    for (int n = 0; n < loop.carried; ++n) {
      if (const auto step = counter_step(loop, n)) arguments[n] = arguments[n] + round * *step;
    }
    const Tensors carried = or_zeros(part(sums, 0, loop.carried), part(arguments, 0, loop.carried));
    arguments = joined(joined(arguments, pick(sums, looked_up)), carried);
    for (const Tensor& stack : part(inside, count(state) + operands)) {
      const DType dtype = reverse.function.inputs[arguments.size()].dtype();
      arguments.push_back(cast(take(stack, round, 0), dtype));
    }
    Tensors next = call(reverse.function, arguments);
    for (int n = 0; n < count(tracked); ++n) {
      if (tracked[n] < loop.carried || contains(looked_up, tracked[n])) continue;
      next[n] = add_in_parts(sums[tracked[n]], next[n]);
    }
    return joined({round}, next);
  };
  const auto has_rounds_left = [](const Tensors& inside) -> Tensors { return {inside[0] > 0}; };
  const Function condition = is_counted(loop) ? always_true(all) : trace_like(all, has_rounds_left);
  return spread(
      part(repeat_while({condition, trace_like(all, body), count(state), loop.bound}, all), 1),
      tracked, operands);
}

}  // namespace plait
