#include "backends/ascend/view.h"

#include "base/containers.h"
#include "graph/rows.h"

namespace plait::ascend {
namespace {

/// A number that `value` divides something with the variable by, and that divides its extent.
std::optional<Expr> divisor_to_split_by(const Expr& value, const Atom& variable) {
  for (const Term& term : value.terms()) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->is_variable() || !uses_index(atom->left, variable.id)) continue;
      if (auto inner = divisor_to_split_by(atom->left, variable)) return inner;
      const Expr& divisor = atom->right;
      const bool divides =
          atom->kind == Atom::Kind::FloorDivide || atom->kind == Atom::Kind::Modulo;
      if (divides && !divisor.has_indices() && divisor != 1 && divisor != variable.left &&
          modulo(variable.left, divisor) == 0) {
        return divisor;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool View::is_dense() const {
  const Shape dense = row_major_strides(sizes);
  return std::ranges::all_of(varying_axes(sizes),
                             [&](int axis) { return strides[axis] == dense[axis]; });
}

View View::permuted(const std::vector<int>& order) const {
  return {buffer, dtype, map_each(order, [&](int axis) { return sizes[axis]; }),
          map_each(order, [&](int axis) { return strides[axis]; }), offset};
}

View View::narrowed(int axis, const Expr& start, const Expr& size) const {
  View view = *this;
  view.sizes[axis] = size;
  view.offset = offset + start * strides[axis];
  return view;
}

View View::with_axis(int axis, const Expr& size) const {
  View view = *this;
  view.sizes.insert(view.sizes.begin() + axis, size);
  view.strides.insert(view.strides.begin() + axis, 0);
  return view;
}

View View::without_axis(int axis) const {
  return permuted(joined(sequence(0, axis), sequence(axis + 1, rank())));
}

View View::compacted() const {
  View view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    if (!varies_along(axis)) view.sizes[axis] = 1;
  }
  return view;
}

View View::repeated(const Shape& shape) const {
  View view{buffer, dtype, shape, Shape(shape.size()), offset};
  for (int axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] == shape[axis]) view.strides[axis] = strides[axis];
  }
  return view;
}

View View::relabelled(const Shape& shape) const {
  return {buffer, dtype, shape, row_major_strides(shape), offset};
}

View View::in_format(Format layout) const {
  View view = *this;
  view.format = layout;
  return view;
}

Views coalesced(Views views) {
  for (int axis = views[0].rank() - 1; axis >= 0; --axis) {
    const auto continues = [&](const View& view) {
      return view.strides[axis] == view.strides[axis + 1] * view.sizes[axis + 1];
    };
    const Expr size = views[0].sizes[axis];
    const bool merges = axis + 1 < views[0].rank() && std::ranges::all_of(views, continues);
    if (size != 1 && !merges) continue;
    for (View& view : views) {
      view = view.without_axis(axis);
      if (size != 1) view.sizes[axis] = view.sizes[axis] * size;
    }
  }
  return views;
}

std::optional<View> strided(const View& source, Expr offset, const Indices& variables) {
  const std::optional<Shape> strides = extract_strides(offset, variables);
  if (!strides) return std::nullopt;
  return View{source.buffer, source.dtype, extents_of(variables), *strides, offset};
}

std::optional<View> strided_in_parts(const View& source, Expr offset, Indices variables) {
  IndexAllocator allocator(variables);
  for (int axis = 0; axis < count(variables) && count(variables) < 2 * maximum_rank; ++axis) {
    if (variables[axis].constant()) continue;
    const Atom whole = *variables[axis].atom();
    const std::optional<Expr> divisor = divisor_to_split_by(offset, whole);
    if (!divisor) continue;
    const Expr outer = Expr::index(allocator.fresh(), floor_divide(whole.left, *divisor));
    const Expr inner = Expr::index(allocator.fresh(), *divisor);
    offset = replace_index(offset, whole.id, outer * *divisor + inner);
    variables[axis] = inner;
    variables.insert(variables.begin() + axis, outer);
    axis = -1;
  }
  return strided(source, offset, variables);
}

}  // namespace plait::ascend
