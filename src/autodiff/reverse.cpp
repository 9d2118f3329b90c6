#include "autodiff/reverse.h"

#include "autodiff/rules.h"
#include "graph/control_flow.h"
#include "graph/pending.h"
#include "ops/attention/attention.h"
#include "ops/core/core.h"
#include "ops/nn/pooling.h"
#include "passes/passes.h"

namespace plait {

using namespace ops;

namespace {

/// Other ranks may need this one's part in the backward exchange, though it has no use for that
/// itself.
bool is_always_reversed(const Node& node) {
  return is_collective(node) && node.as<Extern>()->derivative &&
         is_inexact(node.types.back().dtype);
}

/// Whether the node's rule adds to `Backward::totals`.
bool takes_totals(const Node& node) {
  const auto* whole = node.as<Composite>();
  return is_control_flow(node) || (whole != nullptr && whole->name == checkpoint_name);
}

Function with_derivatives_at_hand(const Function& function) {
  return prepare_attention(decompose(function, [](const Composite& whole) {
    return whole.derivative != nullptr || whole.name == attention_name ||
           whole.name == average_pool_name;
  }));
}

/// The loop that records for the backward pass can be merged with the forward one only if both have
/// the body that is differentiated.
std::optional<Tensors> with_prepared_body(const Node& node, const Renaming& renamed) {
  if (node.as<While>() == nullptr || !node.as<While>()->bound) return std::nullopt;
  While loop = *node.as<While>();
  loop.body = with_derivatives_at_hand(recognised(loop.body));
  const Tensors results = Node::make(std::move(loop), node.inputs, node.types);
  return with_hoisted_tables(Node::of(results[0]), renamed(node.inputs));
}

}  // namespace

Tape::Tape(const Function& function, const Tensors& arguments, const std::vector<bool>& wanted)
    : function_(rewrite(with_derivatives_at_hand(function), with_prepared_body)) {
  for (int n = 0; n < count(wanted); ++n) {
    if (wanted[n] && is_inexact(arguments[n].dtype())) active_.insert(function_.inputs[n]);
  }
  Renaming values;
  values.set(function_.inputs, arguments);
  const auto is_active = [&](const Tensor& tensor) { return active_.contains(tensor); };
  for (const Node* node : topological_order(function_.outputs)) {
    if (node->inputs.empty()) continue;
    Tensors inputs = values(node->inputs);
    // A collective is computed at once, which must not evaluate the node that stands for it here.
    Tensors results = is_collective(*node) ? Node::make(node->operation, inputs, node->types)
                                           : node->with_inputs(inputs);
    values.set(node->results(), results);
    if (std::ranges::none_of(node->inputs, is_active) && !is_always_reversed(*node)) continue;
    if (is_collective(*node) && !node->as<Extern>()->derivative) {
      throw UnsupportedError("average_gradients has no derivative: use all_reduce");
    }
    for (const Tensor& result : node->results()) {
      if (is_inexact(result.dtype())) active_.insert(result);
    }
    entries_.push_back({node, std::move(inputs), std::move(results)});
  }
  outputs_ = values(function_.outputs);
}

Tensors Tape::pull_back(const Tensors& cotangents, const Tensors& totals) const {
  const NoAutoEvalScope allowed;
  TensorMap<Tensor> sums;
  for (int n = 0; n < count(totals); ++n) sums[function_.inputs[n]] = totals[n];
  const auto add_all = [&](const Tensors& tensors, const Tensors& terms) {
    for (int n = 0; n < count(terms); ++n) {
      if (active_.contains(tensors[n])) sums[tensors[n]] = accumulate(sums[tensors[n]], terms[n]);
    }
  };
  const auto sum_for = [&](const Tensor& tensor) { return sums[tensor]; };
  add_all(function_.outputs, cotangents);
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    const Node& node = *entry->node;
    Backward backward{
        entry->inputs, entry->results, map_each(node.results(), sum_for),
        map_each(node.inputs, [&](const Tensor& operand) { return active_.contains(operand); })};
    if (std::ranges::none_of(backward.cotangents, Node::is_set) && !is_always_reversed(node))
      continue;
    if (takes_totals(node)) {
      backward.totals.resize(node.inputs.size());
      for (const int n : looked_up_operands(node)) {
        if (backward.wanted[n]) backward.totals[n] = std::exchange(sums[node.inputs[n]], {});
      }
    }
    const OriginScope scope(node.origin);
    add_all(node.inputs, cotangents_of(node, backward));
  }
  return map_each(function_.inputs, sum_for);
}

Tensors pull_back(const Function& function, const Tensors& arguments, const Tensors& cotangents,
                  const std::vector<bool>& wanted, const Tensors& totals) {
  return Tape(function, arguments, wanted).pull_back(cotangents, totals);
}

Tensor accumulate(const Tensor& total, const Tensor& term) {
  if (!Node::is_set(term)) return total;
  if (!Node::is_set(total)) return term;
  if (is_sum_of_parts(term)) return add_in_parts(total, term);
  return is_sum_of_parts(total) ? add_in_parts(term, total) : total + term;
}

Tensors or_zeros(Tensors tensors, const Tensors& models) {
  tensors.resize(models.size());
  for (int n = 0; n < count(tensors); ++n) {
    if (!Node::is_set(tensors[n])) tensors[n] = zeros_of(type_of(models[n]));
  }
  return tensors;
}

Function recognised(const Function& function) { return recognise(simplify(function)); }

}  // namespace plait
