#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/traversal.h"
#include "passes/passes.h"

// Forward mode has almost no rules of its own. A linear node applies to tangents as it stands, and
// any other node's reverse rule is linear in its cotangents, so reversing that gives the tangents.

namespace plait {
namespace {

bool is_linear(const Node& node) {
  if (const std::optional<MapOp> op = combining_op(node)) return op == MapOp::Add;
  return node.as<Reindex>() != nullptr || node.as<Concat>() != nullptr ||
         node.as<Gather>() != nullptr || node.as<Scatter>() != nullptr;
}

Tensors linear_tangents(const Node& node, const Tensors& inputs, const Tensors& tangents) {
  Tensors operands = or_zeros(tangents, inputs);
  for (int n = 0; n < count(inputs); ++n) {
    if (!is_inexact(inputs[n].dtype())) operands[n] = inputs[n];
  }
  return node.with_inputs(operands);
}

Tensors transposed_rule(const Node& node, const Tensors& inputs, const Tensors& results,
                        const Tensors& tangents) {
  const Tensors known = joined(inputs, results);
  const Tensors arguments = joined(known, or_zeros({}, results));
  const Function reverse = trace_like(arguments, [&](const Tensors& all) {
    Backward backward{part(all, 0, count(inputs)), part(all, count(inputs), count(known)),
                      part(all, count(known)), map_each(tangents, Node::is_set)};
    for (Tensor& cotangent : backward.cotangents) {
      if (!is_inexact(cotangent.dtype())) cotangent = {};
    }
    return or_zeros(cotangents_of(node, backward), inputs);
  });
  const std::vector<bool> wanted =
      joined(std::vector(known.size(), false), std::vector(results.size(), true));
  return part(pull_back(reverse, arguments, tangents, wanted), count(known), count(arguments));
}

/// How the values of a nested function travel with their tangents: each that has one is followed
/// by it.
struct Pairing {
  static Pairing of_inexact(const Tensors& values) {
    return {map_each(values, [](const Tensor& value) { return is_inexact(value.dtype()); })};
  }

  Tensors join(const Pushforward& pair) const {
    const Tensors tangents = or_zeros(pair.tangents, pair.results);
    Tensors all;
    for (int n = 0; n < count(has_tangent); ++n) {
      all.push_back(pair.results[n]);
      if (has_tangent[n]) all.push_back(tangents[n]);
    }
    return all;
  }

  Pushforward split(const Tensors& all) const {
    Pushforward pair;
    auto next = all.begin();
    for (const bool is_paired : has_tangent) {
      pair.results.push_back(*next++);
      pair.tangents.push_back(is_paired ? *next++ : Tensor());
    }
    return pair;
  }

  std::vector<bool> has_tangent;
};

Function paired(const Function& function, const Pairing& inputs, const Pairing& outputs) {
  return trace_like(inputs.join({function.inputs, {}}), [&](const Tensors& all) {
    const auto [arguments, tangents] = inputs.split(all);
    return outputs.join(push_forward(function, arguments, tangents));
  });
}

Pushforward push_through_branch(const Branch& node, const Tensors& inputs,
                                const Tensors& tangents) {
  const Pushforward operands{part(inputs, 1), part(tangents, 1, count(inputs))};
  const Pairing in{map_each(operands.tangents, Node::is_set)};
  const Pairing out = Pairing::of_inexact(node.cases[0].outputs);
  const auto cases =
      map_each(node.cases, [&](const Function& body) { return paired(body, in, out); });
  return out.split(branch(inputs[0], cases, in.join(operands)));
}

Pushforward push_through_loop(const While& loop, const Tensors& inputs, const Tensors& tangents) {
  const Pairing out = Pairing::of_inexact(loop.body.outputs);
  const std::vector<bool> carried = part(out.has_tangent, 0, loop.carried);
  const Pairing in{
      joined(carried, map_each(part(tangents, loop.carried, count(inputs)), Node::is_set))};
  return out.split(
      repeat_while({paired(loop.condition, in, {{false}}), paired(loop.body, in, out),
                    loop.carried + static_cast<int>(std::ranges::count(carried, true)), loop.bound},
                   in.join({inputs, tangents})));
}

Pushforward push_through(const Node& node, const Tensors& inputs, const Tensors& tangents) {
  const bool has_tangents = std::ranges::any_of(tangents, Node::is_set) &&
                            contains(Pairing::of_inexact(node.results()).has_tangent, true);
  if (!has_tangents) return {node.with_inputs(inputs), Tensors(node.types.size())};
  if (const auto* choice = node.as<Branch>()) return push_through_branch(*choice, inputs, tangents);
  if (const auto* loop = node.as<While>()) return push_through_loop(*loop, inputs, tangents);
  if (is_collective(node)) throw UnsupportedError("jvp cannot pass an exchange between ranks");
  const Tensors results = node.with_inputs(inputs);
  return {results, is_linear(node) ? linear_tangents(node, inputs, tangents)
                                   : transposed_rule(node, inputs, results, tangents)};
}

}  // namespace

Pushforward push_forward(const Function& function, const Tensors& arguments,
                         const Tensors& tangents) {
  const Function opened =
      decompose(function, [](const Composite& whole) { return whole.derivative != nullptr; });
  Renaming values;
  values.set(opened.inputs, arguments);
  TensorMap<Tensor> tangent_of;
  const auto note = [&](const Tensors& tensors, const Tensors& theirs) {
    for (int n = 0; n < count(theirs); ++n) {
      if (is_inexact(tensors[n].dtype())) tangent_of[tensors[n]] = theirs[n];
    }
  };
  const auto find = [&](const Tensor& tensor) { return tangent_of[tensor]; };
  note(opened.inputs, tangents);
  for (const Node* node : topological_order(opened.outputs)) {
    if (node->inputs.empty()) continue;
    const OriginScope scope(node->origin);
    const Pushforward step =
        push_through(*node, values(node->inputs), map_each(node->inputs, find));
    values.set(node->results(), step.results);
    note(node->results(), step.tangents);
  }
  return {values(opened.outputs), map_each(opened.outputs, find)};
}

}  // namespace plait
