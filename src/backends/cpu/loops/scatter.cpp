#include "backends/cpu/schedules.h"
#include "graph/rows.h"
#include "kernel/elements.h"

// Each task owns a part of the result. It writes the base there, and then the updates that land
// there, in row-major order. So the result does not depend on which thread runs which task. A
// base that the plan has put in the result's memory is there already.

namespace plait::cpu {
namespace {

using namespace kernel;

/// When too few axes pass straight through to make tasks, another is cut into this many slabs.
constexpr int slab_count = 16;

/// Every slab looks at every row of updates, which pays only if the rows have this many elements.
constexpr int shortest_slab_row = 32;

class ScatterWriter : KernelWriter {
 public:
  ScatterWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(Node::of(body_.outputs[0])),
        scatter_(*node_.as<Scatter>()),
        strides_(request.strides.back()),
        place_(variables_for(node_.inputs[0])),
        update_(variables_for(node_.inputs[1])) {}

  ScheduledKernel write() {
    share_through_axes();
    lane_ = choose_lane();
    slab_axis_ = choose_slab_axis();
    const Expr slab = space_.variable(slab_axis_ ? slab_count : 1);
    for_each_task(joined(owned_, {slab}), [&] {
      builder_.when(needs_base(), [&] { write_base(slab); });
      builder_.when(space_.value(element_count(shape_of(node_.inputs[1]))) > 0,
                    [&] { write_updates(slab); });
    });
    return finish(operation_count(body_));
  }

 private:
  Indices variables_for(const Tensor& tensor) {
    return map_each(shape_of(tensor), [&](const Expr& size) { return space_.variable(size); });
  }

  /// The variables that a task has to loop over.
  Indices unowned(Indices variables) const {
    std::erase_if(variables, [&](const Expr& x) { return x.constant() || contains(owned_, x); });
    return variables;
  }

  /// The position of the current update along `axis`, unless a tensor gives it.
  std::optional<Expr> affine_position(int axis) const {
    if (contains(scatter_.axes, axis)) return std::nullopt;
    return substitute_indices(scatter_.indices[axis], update_);
  }

  /// An axis of the updates that maps one to one onto an axis of the result makes tasks. The last
  /// axis is kept for the lanes.
  void share_through_axes() {
    const Shape& shape = node_.types[0].shape;
    const std::vector<int> axes = varying_axes(shape);
    for (int n = 0; n + 1 < count(axes); ++n) {
      const std::optional<Expr> position = affine_position(axes[n]);
      if (!position || !contains(unowned(update_), *position)) continue;
      if (extents_of({*position})[0] != shape[axes[n]]) continue;
      place_[axes[n]] = *position;
      owned_.push_back(*position);
    }
  }

  /// The innermost variable of the updates, if no two of its values can land on one element.
  Expr choose_lane() const {
    const Indices loops = unowned(update_);
    for (int axis = 0; axis < count(place_) && !loops.empty(); ++axis) {
      const Expr stride =
          stride_of(affine_position(axis).value_or(0), loops.back().atom()->id).value_or(0);
      if (stride.constant() && stride != 0) return loops.back();
    }
    return 0;
  }

  /// The outermost axis of the result that is left, if each row of updates has one place along it.
  std::optional<int> choose_slab_axis() const {
    const Indices loops = unowned(place_);
    if (loops.size() < 2 || !scatter_.conditions.empty() ||
        element_count(extents_of(owned_)).bounds().high >= slab_count ||
        extents_of({lane_})[0].bounds().high < shortest_slab_row) {
      return std::nullopt;
    }
    const int axis = static_cast<int>(std::ranges::find(place_, loops[0]) - place_.begin());
    Indices reads = {affine_position(axis).value_or(0)};
    if (contains(scatter_.axes, axis)) {
      const auto* view = as<Reindex>(node_.inputs[2 + lookup_number(axis)]);
      if (view == nullptr) return std::nullopt;
      reads = substitute_indices(joined(view->indices, view->conditions), update_);
    }
    return uses_index(reads, lane_.atom()->id) ? std::nullopt : std::optional(axis);
  }

  int lookup_number(int axis) const {
    return static_cast<int>(std::ranges::find(scatter_.axes, axis) - scatter_.axes.begin());
  }

  /// Where a slab begins and ends.
  std::pair<Value, Value> limits_of(const Expr& slab, int axis) {
    const Expr& size = node_.types[0].shape[axis];
    const Value height = space_.value(ceil_divide(size, slab_count));
    const Value begin = space_.value(slab) * height;
    return {begin, at_most(begin + height, space_.value(size))};
  }

  void for_each_vector(const Expr& variable, const IndexSpace::Body& body) {
    const int lanes = fit_lanes(target_.lanes(DType::Float32), extents_of({variable})[0]);
    space_.for_each_vector(variable, lanes, body);
  }

  Value result_pointer() { return builder_.pure(Opcode::Buffer, {}, {}, count(body_.inputs)); }

  /// Neither a state that something else refers to nor a loop's initial value is overwritten, so
  /// only the addresses tell whether the base is in place.
  Value needs_base() {
    const Tensor& base = node_.inputs[0];
    if (!scatter_.may_overwrite || as<Input>(base) == nullptr) return builder_.boolean(true);
    return !equal(builder_.pure(Opcode::Distance, {}, {evaluator_.pointer(base), result_pointer()}),
                  0);
  }

  void write_base(const Expr& slab) {
    const Indices loops = joined({0}, unowned(place_));
    const auto write_rows = [&](int first) {
      space_.for_each(part(loops, first, count(loops) - 1), [&] {
        for_each_vector(loops.back(), [&] {
          evaluator_.store(0, place_, evaluator_.element(node_.inputs[0], place_));
        });
      });
    };
    if (!slab_axis_) return write_rows(0);
    const auto [begin, end] = limits_of(slab, *slab_axis_);
    builder_.loop(begin, end, 1, [&](Value position) {
      space_.bind(loops[1], position);
      write_rows(2);
    });
  }

  void write_updates(const Expr& slab) {
    Indices loops = unowned(update_);
    std::erase(loops, lane_);
    const auto write_row = [&] { for_each_vector(lane_, [&] { write_vector(); }); };
    for_each_polling(loops, [&] {
      if (!slab_axis_) return write_row();
      space_.bind(lane_, builder_.integer(0));
      const Value position = space_.value(position_along(*slab_axis_));
      const auto [begin, end] = limits_of(slab, *slab_axis_);
      builder_.when((position >= begin) & (position < end), write_row);
    });
  }

  Expr position_along(int axis) {
    if (const std::optional<Expr> position = affine_position(axis)) return *position;
    const int number = lookup_number(axis);
    const Value given = evaluator_.element(node_.inputs[2 + number], update_);
    return evaluator_.checked_position(node_, number, given);
  }

  /// Runs `body` for the lanes where no margin is negative.
  void where_all_hold(std::vector<Expr> margins, const IndexSpace::Body& body) {
    std::erase_if(margins, is_nonnegative);
    if (margins.empty()) return body();
    Value holds = space_.holds(margins[0]);
    for (int n = 1; n < count(margins); ++n) holds = holds & space_.holds(margins[n]);
    if (holds.lanes() > 1) return space_.only_where(holds, body);
    builder_.when(holds, body);
  }

  void write_vector() {
    where_all_hold(substitute_indices(scatter_.conditions, update_), [&] {
      combine_at(
          map_each(sequence(0, count(place_)), [&](int axis) { return position_along(axis); }));
    });
  }

  void combine_at(const Indices& at) {
    Value value = evaluator_.element(node_.inputs[1], update_);
    if (scatter_.op) {
      const DType dtype = node_.types[0].dtype;
      const Value old =
          space_.reload(memory_type(dtype), result_pointer(), offset_of(at, strides_));
      value = apply_map(*scatter_.op, {from_memory(old, dtype), value}, dtype);
    }
    evaluator_.store(0, at, value);
  }

  const Node& node_;
  const Scatter& scatter_;
  const Shape& strides_;
  /// A variable for each axis of the result and of the updates. They share those that are owned.
  Indices place_;
  Indices update_;
  Indices owned_;
  /// The constant 0 if the updates go one by one.
  Expr lane_;
  std::optional<int> slab_axis_;
};

}  // namespace

ScheduledKernel schedule_scatter(const Request& request, const Target& target) {
  return ScatterWriter(request, target).write();
}

}  // namespace plait::cpu
