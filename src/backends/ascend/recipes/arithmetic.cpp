#include "backends/ascend/recipes/arithmetic.h"

namespace plait::ascend {
namespace {

Views within_rank_limit(const Views& views) {
  return views[0].rank() > rank_limit ? coalesced(views) : views;
}

View tabulate_atom(Writer& writer, const Atom& atom, const Shape& shape) {
  if (atom.kind == Atom::Kind::Index) {
    const View line = writer.temporary(DType::Int64, {atom.left});
    writer.call(aclnn::range, number(0), number(atom.left - 1), number(1), line);
    View spread{line.buffer, line.dtype, shape, Shape(shape.size())};
    spread.strides[atom.id] = 1;
    return spread;
  }
  const View left = tabulate(writer, atom.left, shape);
  if (atom.kind == Atom::Kind::Minimum || atom.kind == Atom::Kind::Maximum) {
    const auto extreme = atom.kind == Atom::Kind::Minimum ? aclnn::minimum : aclnn::maximum;
    return apply(writer, extreme, left, tabulate(writer, atom.right, shape));
  }
  const View divisor = tabulate(writer, maximum(atom.right, 1), shape);
  View quotient = apply(writer, aclnn::floor_divide, left, divisor);
  if (atom.kind == Atom::Kind::FloorDivide) return quotient;
  return apply(writer, aclnn::sub, left, apply(writer, aclnn::mul, quotient, divisor));
}

}  // namespace

Aligned::Aligned(Writer& writer, DType dtype, const Views& given) : operands(given) {
  const Shape& shape = given[0].sizes;
  Shape core = shape;
  for (int axis = 0; axis < count(shape); ++axis) {
    const auto varies = [&](const View& view) { return view.varies_along(axis); };
    if (std::ranges::none_of(given, varies)) core[axis] = 1;
  }
  for (View& operand : operands) operand.sizes = core;
  const View target = writer.temporary(dtype, core);
  operands = within_rank_limit(joined(operands, {target}));
  result = target.repeated(shape);
}

View apply(Writer& writer, aclnn::Unary operation, const View& x) {
  return apply_as(writer, x.dtype, operation, std::array{x});
}

View apply(Writer& writer, aclnn::Binary operation, const View& x, const View& y) {
  return apply_as(writer, x.dtype, operation, std::array{x, y});
}

View apply(Writer& writer, aclnn::Scaled operation, const View& x, const View& y) {
  return apply_as(writer, x.dtype, operation, std::array{x, y}, number(1, x.dtype));
}

View compare(Writer& writer, aclnn::Binary operation, const View& x, const View& y) {
  return apply_as(writer, DType::Bool, operation, std::array{x, y});
}

View choose(Writer& writer, const View& condition, const View& x, const View& y) {
  return apply_as(writer, x.dtype, aclnn::where, std::array{condition, x, y});
}

View convert(Writer& writer, const View& x, DType dtype) {
  return x.dtype == dtype ? x : apply_as(writer, dtype, aclnn::cast, std::array{x}, dtype);
}

View like(Writer& writer, const View& model, double value) {
  return writer.constant(Scalar::from_real(value, model.dtype)).repeated(model.sizes);
}

View tabulate(Writer& writer, const Expr& formula, const Shape& shape) {
  if (formula.constant()) {
    return writer.constant(Scalar::from_integer(formula.offset(), DType::Int64)).repeated(shape);
  }
  if (!formula.has_indices()) {
    const View single = writer.temporary(DType::Int64, {});
    writer.call(aclnn::fill, single, number(formula));
    return single.repeated(shape);
  }
  std::optional<View> total;
  Expr rest = formula;
  for (const Term& term : formula.terms()) {
    Term fixed{term.coefficient, {}};
    std::optional<View> product;
    for (const AtomPointer& atom : term.factors) {
      if (!Expr::of(*atom).has_indices()) {
        fixed.factors.push_back(atom);
        continue;
      }
      const View factor = tabulate_atom(writer, *atom, shape);
      product = product ? apply(writer, aclnn::mul, *product, factor) : factor;
    }
    if (!product) continue;
    rest = rest - Expr::sum_of({term});
    if (const Expr scale = Expr::sum_of({fixed}); scale != 1) {
      product = apply(writer, aclnn::mul, *product, tabulate(writer, scale, shape));
    }
    total = total ? apply(writer, aclnn::add, *total, *product) : *product;
  }
  return rest == 0 ? *total : apply(writer, aclnn::add, *total, tabulate(writer, rest, shape));
}

void copy(Writer& writer, const View& from, const View& to) {
  const Views both = within_rank_limit({to, from});
  writer.call(aclnn::copy, both[0], both[1]);
}

View fresh_copy(Writer& writer, const View& x) {
  View dense = writer.temporary(x.dtype, x.sizes);
  copy(writer, x, dense);
  return dense;
}

View reshaped(Writer& writer, const View& x, const Shape& shape) {
  if (x.sizes == shape) return x;
  if (x.is_dense()) return x.relabelled(shape);
  const View runs = coalesced({x})[0];
  const Indices at = identity_indices(shape);
  const Expr offset = runs.offset_at(unflatten_index(flatten_index(at, shape), runs.sizes));
  if (std::optional<View> direct = strided(x, offset, at)) return *direct;
  return fresh_copy(writer, x).relabelled(shape);
}

View padded(Writer& writer, const View& x, const Shape& before, const Shape& shape,
            const View& fill) {
  View whole = fresh_copy(writer, fill.repeated(shape));
  View window = whole;
  for (int axis = 0; axis < x.rank(); ++axis) {
    window = window.narrowed(axis, before[axis], x.sizes[axis]);
  }
  copy(writer, x, window);
  return whole;
}

void fill_if_empty(Writer& writer, const View& target, const Expr& extent, Scalar value) {
  if (is_nonnegative(extent - 1)) return;
  const Expr elements = element_count(target.sizes) * (1 - minimum(extent, 1));
  writer.call(aclnn::fill, target.relabelled({elements}), number(value));
}

View extreme_of(Writer& writer, aclnn::Extreme operation, const View& x) {
  View distinct = coalesced({x.compacted()})[0];
  if (distinct.rank() == 0) return distinct;
  View single = writer.temporary(x.dtype, {});
  writer.call(operation, distinct, axis_list(sequence(0, distinct.rank())), false, single);
  return single;
}

Shape axis_list(const std::vector<int>& axes) { return {axes.begin(), axes.end()}; }

}  // namespace plait::ascend
