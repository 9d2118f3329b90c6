#include "autodiff/reverse.h"
#include "graph/control_flow.h"
#include "trace/staging.h"

// Rearranges the lookups in branches and loops, so that the backward pass of a round costs only the
// rows that the round read.

namespace plait {
namespace {

/// The tensors of `body` that parts are looked up in, and that it makes by views and arithmetic
/// from its inputs at `first` and after.
Tensors derived_tables(const Function& body, int first) {
  TensorSet invariant(body.inputs.begin() + first, body.inputs.end());
  const auto is_invariant = [&](const Tensor& tensor) { return invariant.contains(tensor); };
  Tensors tables;
  for (const Node* node : topological_order(body.outputs)) {
    for (const int position : looked_up_operands(*node)) {
      const Tensor& table = node->inputs[position];
      if (is_invariant(table) && is_inexact(table.dtype()) && as<Input>(table) == nullptr &&
          !position_among(tables, table)) {
        tables.push_back(table);
      }
    }
    const bool is_pure = node->as<Reindex>() != nullptr || node->as<Concat>() != nullptr ||
                         node->as<Constant>() != nullptr ||
                         (node->as<Map>() != nullptr && !is_map(node->result(), MapOp::Call));
    if (is_pure && std::ranges::all_of(node->inputs, is_invariant))
      invariant.insert(node->result());
  }
  return tables;
}

/// Gives each of `bodies` further inputs like `values`, which `bodies[owner]` reads instead of
/// computing those.
void take_as_inputs(const Tensors& values, int owner, std::vector<Function>& bodies) {
  for (Function& body : bodies) body.inputs = joined(body.inputs, placeholders_like(values));
  const Tensors added = part(bodies[owner].inputs, count(bodies[owner].inputs) - count(values));
  const auto replace = [&](const Node& node, const Renaming& /*renamed*/) {
    const std::optional<int> position = position_among(values, node.result(0));
    return position ? std::optional(Tensors{added[*position]}) : std::nullopt;
  };
  bodies[owner] = rewrite(bodies[owner], replace);
}

/// The small parts that `body` looks up in its first `operands` inputs, by those alone.
Tensors rows_read(const Function& body, int operands) {
  TensorSet late(body.inputs.begin() + operands, body.inputs.end());
  Tensors rows;
  for (const Node* node : topological_order(body.outputs)) {
    if (std::ranges::any_of(node->inputs, [&](const Tensor& x) { return late.contains(x); })) {
      for (const Tensor& result : node->results()) late.insert(result);
    } else if (node->as<Gather>() != nullptr && as<Input>(node->inputs[0]) != nullptr &&
               estimated_size({node->result()}) < estimated_size({node->inputs[0]})) {
      rows.push_back(node->result());
    }
  }
  return rows;
}

}  // namespace

Tensors with_hoisted_tables(const Node& node, const Tensors& inputs) {
  const auto in_nested = [](const Function* body) {
    return rewrite(*body, [](const Node& inner, const Renaming& renamed) -> std::optional<Tensors> {
      if (!is_control_flow(inner)) return std::nullopt;
      return with_hoisted_tables(inner, renamed(inner.inputs));
    });
  };
  if (binds_within(node)) return node.with_inputs(inputs);
  std::vector<Function> bodies = map_each(nested_functions(node), in_nested);
  const auto* loop = node.as<While>();
  Tensors operands = part(inputs, loop != nullptr ? 0 : 1);
  for (int n = loop != nullptr ? 1 : 0; n < count(bodies); ++n) {
    const Tensors tables = derived_tables(bodies[n], loop != nullptr ? loop->carried : 0);
    operands = joined(operands, call({bodies[n].inputs, tables}, operands));
    take_as_inputs(tables, n, bodies);
  }
  if (loop == nullptr) return branch(inputs[0], std::move(bodies), operands);
  return repeat_while({bodies[0], bodies[1], loop->carried, loop->bound}, operands);
}

Tensors branch_with_lookups_apart(const Tensor& selector, std::vector<Function> cases,
                                  const Tensors& operands, const Tensors& cotangents) {
  const auto rows =
      map_each(cases, [&](const Function& x) { return rows_read(x, count(operands)); });
  std::vector<Function> readers = map_each(cases, [&](const Function& body) -> Function {
    return {part(body.inputs, 0, count(operands)), {}};
  });
  for (int owner = 0; owner < count(cases); ++owner) {
    for (int n = 0; n < count(cases); ++n) {
      readers[n].outputs =
          joined(readers[n].outputs, n == owner ? rows[n] : or_zeros({}, rows[owner]));
    }
    take_as_inputs(rows[owner], owner, cases);
  }
  const Tensors read =
      readers[0].outputs.empty() ? Tensors() : branch(selector, std::move(readers), operands);
  return branch(selector, std::move(cases), joined(joined(operands, cotangents), read));
}

double estimated_size(const Tensors& tensors) {
  double total = 0;
  for (const Tensor& tensor : tensors) total += estimate(element_count(shape_of(tensor)));
  return total;
}

}  // namespace plait
