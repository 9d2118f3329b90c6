#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/control_flow.h"
#include "ops/core/core.h"

// Where the positions of a batch disagree about a branch or a loop, the work is done for all, and
// flags say which positions it counts for. The others repeat the work of one that it does count
// for: on their own values they might read out of range, loop for ever or spoil a gradient.

namespace plait {
namespace {

using namespace ops;

/// `chosen` where the batch's flag is set.
Tensor choose(const Tensor& flags, const Tensor& chosen, const Operand& otherwise) {
  const Shape column = joined(shape_of(flags), Shape(rank_of(chosen) - 1, 1));
  return where(reshape(flags, column), chosen, otherwise);
}

Tensor any_position(const Tensor& flags) {
  const auto definition = [](const Tensors& operands) -> Tensors {
    return {reshape(reduce(MapOp::Maximum, operands[0], {0}), {})};
  };
  return composite(std::string(any_position_name), {}, {flags}, definition, {},
                   [](const Backward& /*backward*/) { return Tensors(); })[0];
}

Tensor repeat_active(const Tensor& flags, const Tensor& x) {
  const auto definition = [](const Tensors& operands) -> Tensors {
    const Tensor numbers = where(operands[0], positions(shape_of(operands[0]), 0), 0);
    const Tensor active = reduce(MapOp::Maximum, numbers, {0});
    return {choose(operands[0], operands[1], take(operands[1], active, 0))};
  };
  const auto derivative = [](const Backward& backward) -> Tensors {
    return {{}, choose(backward.inputs[0], backward.cotangents[0], 0)};
  };
  return composite(std::string(repeat_active_name), {}, {flags, x}, definition, {}, derivative)[0];
}

/// The versions of an input that `body` only looks parts up in and writes parts of, or else none.
Tensors table_versions(const Uses& uses, const Tensor& input) {
  Tensors versions{input};
  for (int n = 0; n < count(versions); ++n) {
    const Tensor version = versions[n];
    for (const Node* user : uses.users(version)) {
      const auto* scatter = user->as<Scatter>();
      const bool is_write =
          scatter != nullptr && !scatter->axes.empty() && scatter->conditions.empty();
      const auto is_it = [&](const Tensor& operand) { return same(operand, version); };
      if ((!is_write && user->as<Gather>() == nullptr) ||
          std::ranges::any_of(part(user->inputs, 1), is_it)) {
        return {};
      }
      if (is_write) versions.push_back(user->result());
    }
  }
  return versions;
}

/// Runs a function for the positions whose flag is set. A table is not chosen as a whole, which
/// would cost its size: the flags apply to the parts that are read and written.
class FlaggedRun {
 public:
  FlaggedRun(const Tensor& flags, const Function& body, Tensors arguments, const Expr& size)
      : flags_(flags), body_(body), size_(size) {
    const Uses uses(body);
    for (int n = 0; n < count(arguments); ++n) {
      const Tensors versions = table_versions(uses, body.inputs[n]);
      tables_.insert(versions.begin(), versions.end());
      if (versions.empty() && rank_of(arguments[n]) > rank_of(body.inputs[n])) {
        arguments[n] = repeat_active(flags, arguments[n]);
      }
    }
    values_.set(body.inputs, arguments);
    for (const Node* node : topological_order(body.outputs)) {
      if (!node->inputs.empty()) values_.set(node->results(), results_of(*node));
    }
  }

  Tensor output(int n) const {
    return repeated(values_(body_.outputs[n]), body_.outputs[n], size_);
  }

  /// Whether an output equals input number `position` already, where the flag is not set.
  bool leaves_alone(int n, int position) const {
    return tables_.contains(body_.outputs[n]) &&
           same(first_version(body_.outputs[n]), body_.inputs[position]);
  }

 private:
  Tensors results_of(const Node& node) const {
    Tensors operands = values_(node.inputs);
    if (!tables_.contains(node.inputs[0])) return batch_node(node, operands, size_);
    const auto* scatter = node.as<Scatter>();
    if (scatter == nullptr) {
      const Tensor found = batch_node(node, operands, size_)[0];
      return {rank_of(operands[0]) > rank_of(node.inputs[0]) ? repeat_active(flags_, found)
                                                             : found};
    }
    const Tensor updates = repeated(operands[1], node.inputs[1], size_);
    if (scatter->op) {
      operands[1] = choose(flags_, updates, constant(identity_of(*scatter->op, updates.dtype())));
    } else {
      const Tensor old =
          gather(node.inputs[0], scatter->indices, scatter->axes, part(node.inputs, 2));
      const Tensors from = joined({operands[0]}, part(operands, 2));
      operands[1] = choose(flags_, updates, batch_node(Node::of(old), from, size_)[0]);
    }
    return batch_node(node, operands, size_);
  }

  const Tensor& flags_;
  const Function& body_;
  const Expr& size_;
  TensorSet tables_;
  Renaming values_;
};

/// Which outputs depend on an input whose flag is set.
std::vector<bool> dependent_outputs(const Function& function, const std::vector<bool>& flags) {
  TensorSet dependent;
  for (int n = 0; n < count(flags); ++n) {
    if (flags[n]) dependent.insert(function.inputs[n]);
  }
  const auto is_dependent = [&](const Tensor& tensor) { return dependent.contains(tensor); };
  for (const Node* node : topological_order(function.outputs)) {
    if (std::ranges::none_of(node->inputs, is_dependent)) continue;
    for (const Tensor& result : node->results()) dependent.insert(result);
  }
  return map_each(function.outputs, is_dependent);
}

/// Gives the batch axis to the values whose flag is set.
Tensors repeated_where(Tensors values, const Tensors& plain, const std::vector<bool>& flags,
                       const Expr& size) {
  for (int n = 0; n < count(values); ++n) {
    if (flags[n]) values[n] = repeated(values[n], plain[n], size);
  }
  return values;
}

/// The loop runs until all positions are done, and those that are keep their values.
While with_flags(const While& loop, const Tensors& operands, const Expr& size) {
  const auto goes_on = [&](const Tensors& inside) {
    return batch_all(loop.condition, inside, size)[0];
  };
  const auto condition = [&](const Tensors& inside) -> Tensors {
    return {any_position(goes_on(inside))};
  };
  const auto body = [&](const Tensors& inside) {
    const Tensor flags = goes_on(inside);
    const FlaggedRun run(flags, loop.body, inside, size);
    return map_each(sequence(0, count(loop.body.outputs)), [&](int n) {
      const Tensor next = run.output(n);
      if (n >= loop.carried) return choose(flags, next, zeros_of({next.dtype(), {}}));
      return run.leaves_alone(n, n) ? next : choose(flags, next, inside[n]);
    });
  };
  return {trace_like(operands, condition), trace_like(operands, body), loop.carried, loop.bound};
}

}  // namespace

/// Each case runs that some position takes.
Tensors batch_branch(const Branch& choice, const Node& node, const Tensors& operands,
                     const Expr& size) {
  Tensors arguments = part(operands, 1);
  if (rank_of(operands[0]) == 0) {
    const auto batched = [&](const Function& body) {
      return trace_like(arguments, [&](const Tensors& all) { return batch_all(body, all, size); });
    };
    return branch(operands[0], map_each(choice.cases, batched), arguments);
  }
  Tensors results;
  for (int number = 0; number < count(choice.cases); ++number) {
    const Function& body = choice.cases[number];
    const Tensors all = joined({equal(operands[0], number)}, arguments);
    const Function taken = trace_like(all, [&](const Tensors& inside) {
      const FlaggedRun run(inside[0], body, part(inside, 1), size);
      return map_each(sequence(0, count(node.types)), [&](int n) { return run.output(n); });
    });
    const Function skipped{taken.inputs, or_zeros({}, taken.outputs)};
    const Tensors outputs = branch(cast(any_position(all[0]), DType::Int64), {skipped, taken}, all);
    if (number == 0) results = outputs;
    for (int n = 0; n < count(results) && number > 0; ++n) {
      results[n] = choose(all[0], outputs[n], results[n]);
    }
  }
  return results;
}

/// Only what depends on a batched operand gets the batch axis, so a counter stays one number.
Tensors batch_loop(const While& loop, const Node& node, const Tensors& operands, const Expr& size) {
  std::vector<bool> is_batched = map_each(sequence(0, count(operands)), [&](int n) {
    return rank_of(operands[n]) > rank_of(node.inputs[n]);
  });
  std::vector<bool> has_axis;
  for (std::vector<bool> before; before != is_batched;) {
    before = is_batched;
    has_axis = dependent_outputs(loop.body, before);
    for (int n = 0; n < loop.carried; ++n) has_axis[n] = is_batched[n] = before[n] || has_axis[n];
  }
  const bool disagrees = dependent_outputs(loop.condition, is_batched)[0];
  if (disagrees) {
    has_axis.assign(has_axis.size(), true);
    std::fill_n(is_batched.begin(), loop.carried, true);
  }
  const Tensors all = repeated_where(operands, node.inputs, is_batched, size);
  const auto condition = [&](const Tensors& inside) { return batch(loop.condition, inside, size); };
  const auto body = [&](const Tensors& inside) {
    return repeated_where(batch(loop.body, inside, size), loop.body.outputs, has_axis, size);
  };
  Tensors results = repeat_while(disagrees ? with_flags(loop, all, size)
                                           : While{trace_like(all, condition),
                                                   trace_like(all, body), loop.carried, loop.bound},
                                 all);
  for (int n = loop.carried; n < count(results); ++n) {
    if (has_axis[n]) results[n] = swapaxes(results[n], 0, 1);
  }
  return results;
}

}  // namespace plait
