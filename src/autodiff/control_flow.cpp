#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "base/narrow_types.h"
#include "graph/traversal.h"
#include "ops/core/core.h"

// The reverse derivatives of branches and loops. Each runs its forward work again, inside a branch
// or a loop of its own.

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

Tensors pick(const Tensors& tensors, const std::vector<int>& positions) {
  return map_each(positions, [&](int position) { return tensors[position]; });
}

/// The inverse of `pick`, with the other places unset.
Tensors spread(const Tensors& tensors, const std::vector<int>& positions, int size) {
  Tensors all(size);
  for (int n = 0; n < count(positions); ++n) all[positions[n]] = tensors[n];
  return all;
}

/// Runs the loop again, and gives the number of its rounds and then what it carried into each.
Tensors record_rounds(const While& loop, const Tensors& operands) {
  const Tensors counted = joined({size_value(0)}, operands);
  const auto own = [](const Tensors& all) { return part(all, 1); };
  const auto condition = [&](const Tensors& all) { return call(loop.condition, own(all)); };
  const auto body = [&](const Tensors& all) {
    Tensors results = joined({all[0] + 1}, part(call(loop.body, own(all)), 0, loop.carried));
    for (const Tensor& value : part(own(all), 0, loop.carried)) {
      // Rounds of packed integers would not start on a byte.
      const DType dtype = value.dtype();
      results.push_back(is_integer(dtype) ? cast(value, unpacked_type(dtype)) : value);
    }
    return results;
  };
  const Tensors results = repeat_while(
      {trace_like(counted, condition), trace_like(counted, body), loop.carried + 1, loop.bound},
      counted);
  return joined({results[0]}, part(results, loop.carried + 1));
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

/// Whether `term` is the cotangent of a lookup at one position. Updates that share a place must be
/// summed among themselves first, or a large total would round each of them away.
bool adds_one_row_to_zeros(const Tensor& term) {
  const auto* scatter = as<Scatter>(term);
  if (scatter == nullptr || scatter->op != MapOp::Add) return false;
  const Tensors& operands = Node::of(term).inputs;
  const std::optional<Scalar> base = repeated_constant(operands[0]);
  const auto is_one_position = [](const Tensor& x) { return repeated_element(x).has_value(); };
  const Indices own_places = identity_indices(shape_of(operands[1]));
  const auto keeps_apart = [&](const Expr& index) {
    return index.constant() || contains(scatter->indices, index);
  };
  return base && base->real() == 0 && std::ranges::all_of(own_places, keeps_apart) &&
         std::all_of(operands.begin() + 2, operands.end(), is_one_position);
}

/// Adds one round's cotangent to the total of all rounds. That of a lookup is a scatter into zeros,
/// and scattering into the total instead lets the loop do it in place. A loop that reads one row of
/// a sequence in each round then takes time in proportion to the length, and not to its square.
Tensor add_to_carried(Tensor total, const Tensor& cotangent) {
  if (!Node::is_set(total) || !Node::is_set(cotangent)) return accumulate(total, cotangent);
  const auto add = [&](const Tensor& term) {
    if (!adds_one_row_to_zeros(term)) return total + term;
    Tensors operands = Node::of(term).inputs;
    operands[0] = total;
    return Node::of(term).with_inputs(operands)[0];
  };
  Tensor rest = cotangent;
  for (; is_map(rest, MapOp::Add) && adds_one_row_to_zeros(input_of(rest, 1));
       rest = Tensor(input_of(rest))) {
    total = add(input_of(rest, 1));
  }
  return add(rest);
}

}  // namespace

Tensors branch_cotangents(const Branch& node, const Backward& backward) {
  const Tensors operands = part(backward.inputs, 1);
  const std::vector<bool> wanted = part(backward.wanted, 1);
  const std::vector<int> given = positions_of(map_each(backward.cotangents, Node::is_set));
  const Tensors all = joined(operands, pick(backward.cotangents, given));
  const auto backward_case = [&](const Function& forward) {
    check_repeatable(forward);
    return trace_like(all, [&](const Tensors& inside) {
      const Tensors arguments = part(inside, 0, count(operands));
      const Tensors cotangents =
          spread(part(inside, count(operands)), given, count(forward.outputs));
      return pick(
          or_zeros(pull_back(recognised(forward), arguments, cotangents, wanted), arguments),
          positions_of(wanted));
    });
  };
  const Tensors results = branch(backward.inputs[0], map_each(node.cases, backward_case), all);
  return joined({Tensor()}, spread(results, positions_of(wanted), count(operands)));
}

/// A loop down the rounds. It carries the round's number and a cotangent for each operand: that of
/// a carried one is replaced in each round, and that of any other adds up.
Tensors while_cotangents(const While& loop, const Backward& backward) {
  if (!loop.bound) {
    throw UnsupportedError(
        "while_loop cannot be differentiated in reverse without max_iterations, which bounds the "
        "memory for its rounds: give one, or use jvp");
  }
  check_repeatable(loop.body);
  const int operands = count(backward.inputs);
  const std::vector<bool> wanted = joined(reached_carries(loop, backward.cotangents),
                                          part(backward.wanted, loop.carried, operands));
  const std::vector<int> tracked = positions_of(wanted);
  const Tensors recorded = record_rounds(loop, backward.inputs);
  const Tensors state =
      joined({recorded[0]},
             pick(or_zeros(part(backward.cotangents, 0, loop.carried), backward.inputs), tracked));
  // The operands of each round, and then the cotangents of what the rounds stacked.
  const Tensors outside = joined(
      joined(part(recorded, 1), part(backward.inputs, loop.carried, operands)),
      part(or_zeros(backward.cotangents, backward.results), loop.carried, count(backward.results)));

  const auto condition = [](const Tensors& all) -> Tensors { return {all[0] > 0}; };
  const auto body = [&](const Tensors& all) {
    const Tensor round = all[0] - 1;
    const Tensors sums = spread(part(all, 1, count(state)), tracked, operands);
    Tensors arguments = part(all, count(state), count(state) + operands);
    for (int n = 0; n < loop.carried; ++n) {
      arguments[n] = cast(take(arguments[n], round, 0), backward.inputs[n].dtype());
    }
    Tensors cotangents = part(sums, 0, loop.carried);
    for (const Tensor& stack : part(all, count(state) + operands)) {
      const bool is_given = Node::is_set(backward.cotangents[cotangents.size()]);
      cotangents.push_back(is_given ? take(stack, round, 0) : Tensor());
    }
    Tensors next = pull_back(recognised(loop.body), arguments, cotangents, wanted);
    for (int n = loop.carried; n < operands; ++n) next[n] = add_to_carried(sums[n], next[n]);
    return joined({round}, pick(or_zeros(next, arguments), tracked));
  };
  const Tensors all = joined(state, outside);
  const Tensors results = repeat_while(
      {trace_like(all, condition), trace_like(all, body), count(state), loop.bound}, all);
  return spread(part(results, 1), tracked, operands);
}

}  // namespace plait
