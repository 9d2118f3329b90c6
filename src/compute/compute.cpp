#include "plait/compute.h"

#include "autodiff/rules.h"
#include "compute/axes.h"
#include "graph/known_values.h"
#include "graph/pending.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait {
namespace {

using namespace ops;

Tensor reduce_over(MapOp op, const Tensor& term, const ReduceAxis& axis, std::string_view name) {
  if (!extent_of_axis(axis)) {
    fail<ArgumentError>("{}: the axis is a {}, not a reduce axis", name, type_of(axis));
  }
  const bool is_counted = op == MapOp::Add || op == MapOp::Multiply;
  const Tensor value = is_counted && term.dtype() == DType::Bool ? cast(term, DType::Int64) : term;
  if (!accepts(op, value.dtype()) && !(is_counted && is_complex(value.dtype()))) {
    refuse_type(name, value.dtype());
  }
  return bind_axis(value, axis, op);
}

/// The place to which an index map sends one position, and whether that lies within `shape`.
struct Destination {
  Destination(const IndexMap& map, const Tensors& indices, const Shape& shape,
              std::string_view name)
      : position(map(indices)) {
    if (position.size() != shape.size()) {
      fail<ArgumentError>("{}: the map gives {} indices for the shape [{}]", name, position.size(),
                          join(shape));
    }
    for (int axis = 0; axis < count(shape); ++axis) {
      if (!is_integer(position[axis].dtype()) || rank_of(position[axis]) != 0) {
        fail<ArgumentError>("{}: an index must be one integer, not {}", name,
                            type_of(position[axis]));
      }
      position[axis] = cast(position[axis], DType::Int64);
      is_inside = is_inside & (position[axis] >= 0) & (position[axis] < size_value(shape[axis]));
    }
  }

  Tensors position;
  Tensor is_inside = to_tensor(true);
};

MapOp reduction_named(const std::string& name) {
  if (name == "sum") return MapOp::Add;
  if (name == "prod") return MapOp::Multiply;
  if (name == "max") return MapOp::Maximum;
  if (name == "min") return MapOp::Minimum;
  fail<ArgumentError>(R"(reindex_reduce: the reduction is "sum", "prod", "max" or "min", not {})",
                      quote(name));
}

/// Gives the map as a view of `target`, if its indices are formulas.
std::optional<Reindex> as_formulas(const Tensors& places, const Shape& target) {
  Reindex view;
  for (int axis = 0; axis < count(places); ++axis) {
    const std::optional<Expr> index = formula_of(places[axis]);
    if (!index) return std::nullopt;
    view.indices.push_back(*index);
    view.conditions.insert(view.conditions.end(), {*index, target[axis] - 1 - *index});
  }
  std::erase_if(view.conditions, is_nonnegative);
  return view;
}

}  // namespace

ReduceAxis reduce_axis(const Size& extent) {
  return ReduceAxis(make_axis(checked_shape({extent}, "reduce_axis")[0]));
}

Tensor sum(const Tensor& term, const ReduceAxis& axis) {
  return reduce_over(MapOp::Add, term, axis, "sum");
}
Tensor prod(const Tensor& term, const ReduceAxis& axis) {
  return reduce_over(MapOp::Multiply, term, axis, "prod");
}
Tensor max(const Tensor& term, const ReduceAxis& axis) {
  return reduce_over(MapOp::Maximum, term, axis, "max");
}
Tensor min(const Tensor& term, const ReduceAxis& axis) {
  return reduce_over(MapOp::Minimum, term, axis, "min");
}

Tensor compute(const SizeList& shape, const ElementFunction& element, const std::string& name) {
  std::optional<OriginScope> scope;
  if (!name.empty()) scope.emplace(name);
  const Tensors indices = map_each(checked_shape(shape, "compute"), make_axis);
  const ScopedValue<bool> tracing(is_in_formula, true);
  Tensor result = element(indices);
  for (auto index = indices.rbegin(); index != indices.rend(); ++index) {
    result = bind_axis(result, *index, std::nullopt);
  }
  return result;
}

Tensor reindex(const Tensor& x, const SizeList& shape, const IndexMap& map, const Operand& fill) {
  return compute(shape, [&](const Tensors& indices) {
    const Destination source(map, indices, shape_of(x), "reindex");
    const Tensor element = element_at(x, {source.position.begin(), source.position.end()});
    return where(source.is_inside, element, to_tensor(fill, x.dtype()));
  });
}

Tensor reindex_reduce(const Tensor& x, const SizeList& shape, const IndexMap& map,
                      const std::string& reduction) {
  const NoAutoEvalScope allowed;
  const MapOp op = reduction_named(reduction);
  if (!accepts(op, x.dtype()) && !(op == MapOp::Add && is_complex(x.dtype()))) {
    refuse_type("reindex_reduce", x.dtype());
  }
  const Shape target = checked_shape(shape, "reindex_reduce");
  const auto over_x = [&](const std::function<Tensor(const Destination&)>& part_of) {
    return compute(x.sizes(), [&](const Tensors& indices) {
      return part_of(Destination(map, indices, target, "reindex_reduce"));
    });
  };
  const Tensors places = map_each(sequence(0, count(target)), [&](int axis) {
    return over_x([&](const Destination& destination) { return destination.position[axis]; });
  });
  const std::optional<Reindex> view = as_formulas(places, target);
  if (view && op == MapOp::Add) return transpose_view(*view, target, x);

  return widened(x, [&](const Tensor& wide) {
    const Tensor nothing =
        op == MapOp::Add ? zeros_of({wide.dtype(), {}}) : constant(identity_of(op, wide.dtype()));
    Tensor base = broadcast_to(nothing, target);
    if (contains(target, 0)) return base;
    if (view) return scatter_into(base, wide, {op, view->indices, {}, view->conditions});
    const Tensor lands = over_x(std::mem_fn(&Destination::is_inside));
    return scatter_into(
        base, where(lands, wide, nothing), {op, Indices(target.size()), sequence(0, count(target))},
        map_each(places, [&](const Tensor& place) { return where(lands, place, 0); }));
  });
}

}  // namespace plait
