#include "backends/ascend/recipes/places.h"

#include "runtime/execution/workspace.h"

namespace plait::ascend {
namespace {

/// For each axis of a tensor, whether a domain can reach it only through a tensor of positions.
std::vector<bool> find_picked(const Shape& sizes, const Shape& domain,
                              const Places::Selector& selector, bool clamps) {
  const Indices at = identity_indices(domain);
  Indices indices = selector.indices;
  for (const int axis : selector.axes) indices[axis] = 0;
  // A plain index is fixed, or moves forwards with one variable that moves nothing else.
  const auto is_plain = [&](const Expr& index) {
    if (!index.has_indices()) return true;
    return std::ranges::any_of(sequence(0, count(at)), [&](int variable) {
      const Expr step = stride_of(index, variable).value_or(0);
      const auto uses = [&](const Expr& other) { return uses_index(other, variable); };
      const auto varies = [&](const View& positions) { return positions.varies_along(variable); };
      return !step.has_indices() && is_nonnegative(step - 1) &&
             !(index - step * at[variable]).has_indices() &&
             std::ranges::count_if(indices, uses) == 1 &&
             std::ranges::none_of(selector.positions, varies);
    });
  };
  return map_each(sequence(0, count(sizes)), [&](int axis) {
    const Expr& index = indices[axis];
    const bool may_leave = !is_nonnegative(index) || !is_nonnegative(sizes[axis] - 1 - index);
    return contains(selector.axes, axis) || (clamps && may_leave) || !is_plain(index);
  });
}

}  // namespace

Places::Places(Writer& writer, const View& tensor, const Shape& domain, const Selector& selector,
               bool clamps)
    : order_(sequence(0, count(domain))) {
  const std::vector<bool> is_picked = find_picked(tensor.sizes, domain, selector, clamps);
  const auto is_not_whole = [&](int variable) {
    return std::ranges::none_of(sequence(0, tensor.rank()), [&](int axis) {
      return !is_picked[axis] && uses_index(selector.indices[axis], variable);
    });
  };
  picked_ = static_cast<int>(std::ranges::stable_partition(order_, is_not_whole).begin() -
                             order_.begin());
  Indices rest = selector.indices;
  std::vector<int> picked_axes;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (!is_picked[axis]) continue;
    const Expr index = std::exchange(rest[axis], 0);
    const auto given = std::ranges::find(selector.axes, axis);
    const Expr within = clamps ? maximum(minimum(index, tensor.sizes[axis] - 1), 0) : index;
    positions.push_back(given != selector.axes.end()
                            ? selector.positions[given - selector.axes.begin()]
                            : tabulate(writer, within, domain));
    picked_axes.push_back(axis);
  }
  const View whole = strided(tensor, tensor.offset_at(rest), identity_indices(domain))
                         .value()
                         .permuted(part(order_, picked_, count(order_)));
  View leading = tensor.permuted(picked_axes);
  if (picked_axes.empty()) {
    leading = leading.with_axis(0);
    positions.push_back(tabulate(writer, 0, domain));
  }
  view = {tensor.buffer, tensor.dtype, joined(leading.sizes, whole.sizes),
          joined(leading.strides, whole.strides), whole.offset};
  for (View& list : positions) {
    list = list.permuted(part(order_, 0, picked_));
    if (picked_ == 0) list = list.with_axis(0);
  }
}

View Places::arranged(const View& values) const {
  return picked_ == 0 ? values.permuted(order_).with_axis(0) : values.permuted(order_);
}

View Places::restored(const View& values) const {
  std::vector<int> inverse(order_.size());
  for (int n = 0; n < count(order_); ++n) inverse[order_[n]] = n + (picked_ == 0 ? 1 : 0);
  return values.permuted(inverse);
}

Shape Places::arranged_shape() const {
  return joined(positions[0].sizes, part(view.sizes, count(positions), view.rank()));
}

View Places::read(Writer& writer) const {
  const View found = writer.temporary(view.dtype, arranged_shape());
  writer.call(aclnn::index, view, positions, found);
  return restored(found);
}

void Places::require_distinct(Writer& writer) const {
  if (element_count(positions[0].sizes) == 1) return;
  const auto integer = [&](int value) {
    return writer.constant(Scalar::from_integer(value, DType::Int32));
  };
  const View hits = fresh_copy(writer, integer(0).repeated(part(view.sizes, 0, count(positions))));
  writer.call(aclnn::index_put, hits, positions, integer(1).repeated(positions[0].sizes), true,
              false);
  writer.require_at_most(
      extreme_of(writer, aclnn::amax, hits).repeated({element_count(hits.sizes)}), 1,
      "several updates go to one element, and CANN does not say which of them stays");
}

View checked_positions(Writer& writer, const View& positions, const Expr& extent) {
  const Views ends{extreme_of(writer, aclnn::amin, positions),
                   extreme_of(writer, aclnn::amax, positions)};
  writer.add([ends, extent, shape = positions.sizes](const Invocation& run) {
    if (run.is_rehearsal() || run.is_empty(shape)) return;
    const int64_t size = run.value(extent);
    for (const View& end : ends) {
      const int64_t index = run.fetch(end).integer();
      if (index < -size || index >= size) fail_index(index, size, std::string(run.origin()));
    }
  });
  const View is_negative = compare(writer, aclnn::lt, positions, like(writer, positions, 0));
  const View wrapped =
      apply(writer, aclnn::add, positions, tabulate(writer, extent, positions.sizes));
  return choose(writer, is_negative, wrapped, positions);
}

View all_hold(Writer& writer, const std::vector<Expr>& conditions, const Shape& shape) {
  std::optional<View> all;
  for (const Expr& condition : conditions) {
    const View value = tabulate(writer, condition, shape);
    const View holds = compare(writer, aclnn::ge, value, like(writer, value, 0));
    all = all ? apply(writer, aclnn::logical_and, *all, holds) : holds;
  }
  return all.value();
}

}  // namespace plait::ascend
