#include "autodiff/rules.h"

#include "autodiff/reverse.h"
#include "graph/printer.h"
#include "ops/attention/attention.h"
#include "ops/core/core.h"
#include "ops/nn/pooling.h"
#include "plait/linear_algebra.h"

namespace plait {
namespace {

using namespace ops;

Tensor zero_like(const Tensor& x) { return zeros_of({x.dtype(), {}}); }

/// `x`, moved `distance` places along `axis`, with `fill` in the places that it leaves.
Tensor shifted(const Tensor& x, int axis, int64_t distance, double fill) {
  Indices at = identity_indices(shape_of(x));
  at[axis] = at[axis] - distance;
  return reindex_or(x, shape_of(x), at, {at[axis], shape_of(x)[axis] - 1 - at[axis]},
                    scalar_like(x, fill));
}

Tensor product_before(const Tensor& x, int axis) {
  return shifted(scan(MapOp::Multiply, x, axis), axis, 1, 1);
}

/// For each element, the product of the others. Dividing would fail at zeros.
Tensor product_of_others(const Tensor& x, std::vector<int> axes) {
  if (axes.empty()) return scalar_like(x, 1);
  const int axis = axes.back();
  axes.pop_back();
  return product_before(x, axis) * flip(product_before(flip(x, axis), axis), axis) *
         product_of_others(reduce(MapOp::Multiply, x, {axis}), axes);
}

/// An extreme is NaN because of the NaNs.
Tensor reaches(const Tensor& x, const Tensor& extreme) {
  return cast(logical_or(equal(x, extreme), logical_not(equal(x, x))), x.dtype());
}

/// The reading and the writing that a Scatter's positions describe.
struct Places {
  Tensor write(std::optional<MapOp> op, const Tensor& base, const Tensor& updates) const {
    return scatter_into(base, broadcast_to(updates, shape),
                        {op, scatter.indices, scatter.axes, scatter.conditions}, positions);
  }

  /// Gives zero for an update that goes nowhere.
  Tensor read(const Tensor& x) const {
    if (positions.empty()) {
      return reindex_or(x, shape, scatter.indices, scatter.conditions, zero_like(x));
    }
    if (scatter.conditions.empty()) return gather(x, scatter.indices, scatter.axes, positions);
    const Tensor lands = condition_mask(shape, scatter.conditions);
    Indices within = scatter.indices;
    for (int axis = 0; axis < count(within); ++axis) {
      within[axis] = maximum(minimum(within[axis], shape_of(x)[axis] - 1), Expr(0));
    }
    const Tensors safe =
        map_each(positions, [&](const Tensor& position) { return where(lands, position, 0); });
    return where(lands, gather(x, within, scatter.axes, safe), zero_like(x));
  }

  const Scatter& scatter;
  Shape shape;
  Tensors positions;
};

/// Each overload gives the cotangents of the node's first inputs.
struct ReverseRule {
  const Tensor& operand(int position = 0) const { return backward.inputs[position]; }
  const Tensor& result() const { return backward.results[0]; }
  const Tensor& cotangent() const { return backward.cotangents[0]; }

  Tensors each_wanted(int operands, const std::function<Tensor(int)>& rule) const {
    return map_each(sequence(0, operands),
                    [&](int n) { return backward.wanted[n] ? rule(n) : Tensor(); });
  }

  Tensors operator()(const Map& map) const {
    if (map.op == MapOp::Call) return scalar_call_cotangents(map, backward);
    return each_wanted(count(backward.inputs), [&](int position) {
      return map_cotangent(map, backward.inputs, result(), position, cotangent());
    });
  }

  Tensors operator()(const Reindex& view) const {
    return each_wanted(count(backward.inputs), [&](int position) {
      if (position == 0) return transpose_view(view, shape_of(operand()), cotangent());
      const Tensor is_inside = condition_mask(shape_of(result()), view.conditions);
      return sum(where(is_inside, zero_like(result()), cotangent()));
    });
  }

  Tensors operator()(const Concat& joining) const {
    const auto size = [&](const Tensor& piece) { return shape_of(piece)[joining.axis]; };
    return split(cotangent(), SizeList(map_each(backward.inputs, size)), joining.axis);
  }

  /// Ties share equally.
  Tensors operator()(const Reduce& reduction) const {
    if (reduction.op == MapOp::Add) return {broadcast_to(cotangent(), shape_of(operand()))};
    if (reduction.op == MapOp::Multiply) {
      return {cotangent() * product_of_others(operand(), reduction.axes)};
    }
    const Tensor is_extreme = reaches(operand(), result());
    const Tensor ties = widened(
        is_extreme, [&](const Tensor& wide) { return reduce(MapOp::Add, wide, reduction.axes); });
    return {is_extreme * (cotangent() / ties)};
  }

  Tensors operator()(const Scan& running) const {
    const int axis = running.axis;
    if (running.op == MapOp::Add) {
      return {flip(scan(MapOp::Add, flip(cotangent(), axis), axis), axis)};
    }
    if (running.op != MapOp::Multiply) return refuse();
    // Solves later[i] = cotangent[i] + x[i + 1] later[i + 1] by doubling, which never divides.
    Tensor later = cotangent();
    Tensor factor = shifted(operand(), axis, -1, 0);
    for (int64_t reach = 1; !assume_at_least(reach, shape_of(later)[axis]); reach *= 2) {
      later = later + factor * shifted(later, axis, -reach, 0);
      factor = factor * shifted(factor, axis, -reach, 0);
    }
    return {product_before(operand(), axis) * later};
  }

  Tensors operator()(const Contract& /*contract*/) const {
    return each_wanted(2, [&](int position) {
      return position == 0 ? matmul(cotangent(), matrix_transpose(conj(operand(1))))
                           : right_cotangent();
    });
  }

  /// The batch axes over which the right operand was shared join the rows, in one long reduction.
  Tensor right_cotangent() const {
    const Shape& right = shape_of(operand(1));
    const int row_axis = count(right) - 2;
    Sizes own;
    Sizes shared;
    for (int axis = 0; axis < row_axis; ++axis) (right[axis] == 1 ? shared : own).push_back(axis);
    const auto with_rows_merged = [&](const Tensor& matrix) {
      const Tensor ordered = permute(matrix, joined(joined(own, shared), {row_axis, row_axis + 1}));
      const Shape& shape = shape_of(ordered);
      return reshape(ordered,
                     joined(part(shape, 0, count(own)),
                            {element_count(part(shape, count(own), row_axis + 1)), shape.back()}));
    };
    return reshape(
        matmul(matrix_transpose(with_rows_merged(conj(operand(0)))), with_rows_merged(cotangent())),
        right);
  }

  Tensors operator()(const Gather& lookup) const {
    const Scatter adding{MapOp::Add, lookup.indices, lookup.axes};
    const Tensors positions = part(backward.inputs, 1);
    const auto add = [&](const Tensor& terms) {
      return scatter_into(zeros_of({terms.dtype(), shape_of(operand())}), terms, adding, positions);
    };
    // Where nothing is summed, a half type needs no wider one, whose conversion would be whole.
    if (is_half(result().dtype()) &&
        has_distinct_places(adding, shape_of(operand()), shape_of(result()), positions)) {
      return {add(cotangent())};
    }
    return {widened(cotangent(), add)};
  }

  Tensors operator()(const Scatter& scatter) const {
    const Places places{scatter, shape_of(operand(1)), part(backward.inputs, 2)};
    if (!scatter.op) return overwritten(places);
    if (scatter.op == MapOp::Add) return {cotangent(), places.read(cotangent())};
    if (scatter.op == MapOp::Multiply) return multiplied(places);
    const Tensor base_wins = reaches(operand(0), result());
    const Tensor update_wins = reaches(operand(1), places.read(result()));
    const Tensor share = cotangent() / places.write(MapOp::Add, base_wins, update_wins);
    return {base_wins * share, update_wins * places.read(share)};
  }

  /// Only the last of several updates to one place shows in the result.
  Tensors overwritten(const Places& places) const {
    return each_wanted(2, [&](int position) {
      if (position == 0) return places.write(std::nullopt, cotangent(), zero_like(result()));
      if (places.positions.empty() ||
          has_distinct_places(places.scatter, shape_of(result()), places.shape, places.positions)) {
        return places.read(cotangent());
      }
      const Tensor number =
          iota(places.shape, flatten_index(identity_indices(places.shape), places.shape));
      const Tensor last =
          places.write(std::nullopt, zeros_of({DType::Int64, shape_of(result())}), number);
      return where(equal(places.read(last), number), places.read(cotangent()), zero_like(result()));
    });
  }

  /// A zero gets the product of the other factors of its place, unless there is a second zero.
  Tensors multiplied(const Places& places) const {
    const auto is_zero = [](const Tensor& x) { return equal(x, zero_like(x)); };
    const auto without_zeros = [&](const Tensor& x) {
      return where(is_zero(x), scalar_like(x, 1), x);
    };
    const Tensor zeros = places.write(MapOp::Add, cast(is_zero(operand(0)), DType::Int32),
                                      cast(is_zero(operand(1)), DType::Int32));
    const Tensor rest =
        places.write(MapOp::Multiply, without_zeros(operand(0)), without_zeros(operand(1)));
    const Tensor for_zero = where(equal(zeros, 1), cotangent() * rest, zero_like(rest));
    const Tensor for_others = cotangent() * result();
    return {where(is_zero(operand(0)), for_zero, for_others / without_zeros(operand(0))),
            where(is_zero(operand(1)), places.read(for_zero),
                  places.read(for_others) / without_zeros(operand(1)))};
  }

  Tensors operator()(const Composite& composite) const {
    if (composite.derivative) return composite.derivative(backward);
    if (composite.name == attention_name) return attention_cotangents(composite, backward);
    if (composite.name == average_pool_name) return named_transpose(composite);
    return pull_back(composite.body, backward.inputs, backward.cotangents, backward.wanted);
  }

  /// The derivative of a linear composite, under a name that a backend can claim.
  Tensors named_transpose(const Composite& linear) const {
    const auto definition = [&](const Tensors& all) {
      return or_zeros(pull_back(linear.body, {all[0]}, {all[1]}, {true}), {all[0]});
    };
    return composite(linear.name + "_backward", linear.attributes,
                     {zeros_of(type_of(operand(0))), cotangent()}, definition);
  }

  Tensors operator()(const Extern& call) const { return extern_cotangents(call, backward); }
  Tensors operator()(const Branch& branch) const { return branch_cotangents(branch, backward); }
  Tensors operator()(const While& loop) const { return while_cotangents(loop, backward); }

  template <class Other>
  Tensors operator()(const Other& /*operation*/) const {
    return refuse();
  }

  Tensors refuse() const { fail<UnsupportedError>("{} has no derivative", operation_name(node)); }

  const Node& node;
  const Backward& backward;
};

}  // namespace

Tensors cotangents_of(const Node& node, const Backward& backward) {
  Tensors cotangents = std::visit(ReverseRule{node, backward}, node.operation);
  cotangents.resize(node.inputs.size());
  for (int n = 0; n < count(cotangents); ++n) {
    if (!backward.wanted[n]) cotangents[n] = {};
    if (Node::is_set(cotangents[n])) {
      cotangents[n] =
          in_type_of(cotangents[n], backward.inputs[n],
                     text("the cotangent for operand {} of {}", n, operation_name(node)));
    }
  }
  return cotangents;
}

}  // namespace plait
