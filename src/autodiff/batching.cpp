#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/control_flow.h"
#include "ops/attention/attention.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait {
namespace {

using namespace ops;

Tensors all_repeated(Tensors values, const Tensors& plain, const Expr& size) {
  for (int n = 0; n < count(values); ++n) values[n] = repeated(values[n], plain[n], size);
  return values;
}

/// The attributes of a composite that wraps a batch of another.
struct BatchedAttributes {
  CompositeAttributes plain;
  /// 1 for each operand that has the batch axis.
  std::vector<int> is_batched;
};
std::string to_string(const BatchedAttributes& batched) {
  return text("{}; batched {}", batched.plain.printed(), join(batched.is_batched));
}

/// The derivative of a batched composite: its own, for each position.
Derivative batched_derivative(const Composite& plain, const Expr& size) {
  return [derivative = plain.derivative, body = plain.body, size](const Backward& backward) {
    const int inputs = count(body.inputs);
    const int known = inputs + count(body.outputs);
    const Tensors models = joined(joined(body.inputs, body.outputs), body.outputs);
    const Staged staged = stage(placeholders_like(models), [&](const Tensors& all) {
      Backward one{part(all, 0, inputs), part(all, inputs, known), part(all, known),
                   backward.wanted};
      for (int n = 0; n < count(one.cotangents); ++n) {
        if (!Node::is_set(backward.cotangents[n])) one.cotangents[n] = {};
      }
      return or_zeros(derivative(one), one.inputs);
    });
    const Tensors arguments = joined(joined(backward.inputs, backward.results),
                                     or_zeros(backward.cotangents, backward.results));
    Tensors cotangents =
        staged.commit(batch(staged.function, joined(arguments, staged.captured), size));
    for (int n = 0; n < inputs; ++n) {
      if (!backward.wanted[n]) continue;
      cotangents[n] = repeated(cotangents[n], body.inputs[n], size);
      if (rank_of(backward.inputs[n]) == rank_of(body.inputs[n])) {
        cotangents[n] = squeeze(sum_over(cotangents[n], {0}), 0);
      }
    }
    return cotangents;
  };
}

/// Each overload gives the results of a node of which some operand is batched.
struct BatchingRule {
  bool is_batched(int position) const {
    return rank_of(operands[position]) > rank_of(node.inputs[position]);
  }
  Tensors all_batched() const { return all_repeated(operands, node.inputs, size); }
  Shape widened_shape(const Shape& plain) const { return joined({size}, plain); }

  /// Expressions over the axes of `domain`, once that has a batch axis in front.
  Indices moved_up(const Indices& values, const Shape& domain) const {
    const Indices at = identity_indices(widened_shape(domain));
    return substitute_indices(values, part(at, 1));
  }

  /// Moves up a position in a tensor, which may be batched itself.
  Indices position(const Indices& indices, const Shape& domain, bool has_batch_axis) const {
    return joined(has_batch_axis ? Indices{Expr::index(0, size)} : Indices(),
                  moved_up(indices, domain));
  }

  static std::vector<int> moved_up(const std::vector<int>& axes) {
    return map_each(axes, [](int axis) { return axis + 1; });
  }

  Tensors operator()(const Map& operation) const {
    return {map(operation, all_batched(), node.types[0].dtype)};
  }
  Tensors operator()(const Concat& joining) const {
    return {concat_pieces(all_batched(), joining.axis + 1)};
  }
  Tensors operator()(const Reduce& reduction) const {
    return {reduce(reduction.op, operands[0], moved_up(reduction.axes))};
  }
  Tensors operator()(const Scan& running) const {
    return {scan(running.op, operands[0], running.axis + 1)};
  }
  Tensors operator()(const Sort& sort) const {
    return {sorting_positions(operands[0], sort.descending)};
  }

  Tensors operator()(const Reindex& view) const {
    const Shape& plain = node.types[0].shape;
    const Shape shape = widened_shape(plain);
    const Indices indices = position(view.indices, plain, is_batched(0));
    if (view.conditions.empty()) return {reindex(operands[0], shape, indices)};
    const std::vector<Expr> conditions = moved_up(view.conditions, plain);
    if (!is_batched(1)) return {reindex_or(operands[0], shape, indices, conditions, operands[1])};
    return {where(
        condition_mask(shape, conditions),
        reindex_or(operands[0], shape, indices, conditions, zeros_of({node.types[0].dtype, {}})),
        reindex(operands[1], shape, {Expr::index(0, size)}))};
  }

  Tensors operator()(const Contract& /*contract*/) const {
    return {
        contract(all_batched()[0], is_batched(1) ? operands[1] : expand_dims(operands[1], {0}))};
  }

  Tensors operator()(const Gather& lookup) const {
    return {gather(operands[0], position(lookup.indices, node.types[0].shape, is_batched(0)),
                   is_batched(0) ? moved_up(lookup.axes) : lookup.axes,
                   part(all_batched(), 1, count(operands)))};
  }

  Tensors operator()(const Scatter& scatter) const {
    const Tensors all = all_batched();
    const Shape& domain = shape_of(node.inputs[1]);
    return {scatter_into(all[0], all[1],
                         {scatter.op, position(scatter.indices, domain, true),
                          moved_up(scatter.axes), moved_up(scatter.conditions, domain)},
                         part(all, 2))};
  }

  Tensors operator()(const Composite& whole) const {
    if (whole.name == attention_name && node.types.size() == 1) return {batched_attention(whole)};
    if (whole.batching) return whole.batching(operands, all_batched());
    if (!whole.derivative) return batch(whole.body, operands, size);
    const auto flags =
        map_each(sequence(0, count(operands)), [&](int n) { return is_batched(n) ? 1 : 0; });
    return composite(
        "batched_" + whole.name, BatchedAttributes{whole.attributes, flags}, operands,
        [&](const Tensors& inside) { return batch_all(whole.body, inside, size); }, whole.parts,
        batched_derivative(whole, size));
  }

  Tensor batched_attention(const Composite& whole) const {
    const Tensors all = all_batched();
    const auto score = [&](const Tensor& products, const Tensors& extras) {
      return batch_all(whole.parts[0], joined({products}, extras), size)[0];
    };
    const auto [undefined, has_sink] = whole.attributes.as<AttentionAttributes>();
    return attention({all[0], all[1], all[2], part(all, first_extra)}, score, undefined, has_sink);
  }

  Tensors operator()(const Branch& choice) const {
    return batch_branch(choice, node, operands, size);
  }
  Tensors operator()(const While& loop) const { return batch_loop(loop, node, operands, size); }

  /// A loop calls the function once for each position.
  Tensors operator()(const Extern& /*call*/) const {
    const Tensors all = joined({size_value(0)}, operands);
    const auto body = [&](const Tensors& inside) {
      const Tensors arguments = map_each(sequence(0, count(operands)), [&](int n) {
        return is_batched(n) ? take(inside[n + 1], inside[0], 0) : inside[n + 1];
      });
      return joined({inside[0] + 1}, node.with_inputs(arguments));
    };
    const Tensors stacks = repeat_while({always_true(all), trace_like(all, body), 1, size}, all);
    return all_repeated(part(stacks, 1), node.results(), size);
  }

  template <class Other>
  Tensors operator()(const Other& /*operation*/) const {
    throw ArgumentError("vmap: a size depends on data that differs along the mapped axis");
  }

  const Node& node;
  const Tensors& operands;
  const Expr& size;
};

}  // namespace

Tensor repeated(const Tensor& value, const Tensor& plain, const Expr& size) {
  return broadcast_to(value, joined({size}, shape_of(plain)));
}

Tensors batch_node(const Node& node, const Tensors& operands, const Expr& size) {
  const bool is_plain = std::ranges::equal(operands, node.inputs, {}, rank_of, rank_of);
  const OriginScope scope(node.origin);
  return is_plain ? node.with_inputs(operands)
                  : std::visit(BatchingRule{node, operands, size}, node.operation);
}

Tensors batch(const Function& function, const Tensors& arguments, const Expr& size) {
  Renaming values;
  values.set(function.inputs, arguments);
  const TensorSet inputs(function.inputs.begin(), function.inputs.end());
  for (const Node* node : topological_order(
           function.outputs, [&](const Tensor& tensor) { return inputs.contains(tensor); })) {
    values.set(node->results(), batch_node(*node, values(node->inputs), size));
  }
  return values(function.outputs);
}

Tensors batch_all(const Function& function, const Tensors& arguments, const Expr& size) {
  return all_repeated(batch(function, arguments, size), function.outputs, size);
}

}  // namespace plait
