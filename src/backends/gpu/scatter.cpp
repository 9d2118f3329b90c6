#include "backends/gpu/schedules.h"
#include "backends/work.h"
#include "kernel/elements.h"

// A scatter uses no atomics, so it gives the same bits on every run. A first stage writes the base,
// unless the plan has put that in the result's memory. If no two updates can land on one element,
// each then gets a thread. Otherwise they are sorted by where they land, and the thread of the
// first that lands on an element applies all that do, in order.
//
// Axes along which whole rows of updates move together are left out of the sort.

namespace plait::gpu {
namespace {

using namespace kernel;

/// The index variables of a scatter's updates, which are numbered as their axes are.
struct UpdateAxes {
  explicit UpdateAxes(const Node& scatter_node)
      : node(scatter_node),
        scatter(*node.as<Scatter>()),
        all(identity_indices(shape_of(node.inputs[1]))) {
    for (const int axis : varying_axes(shape_of(node.inputs[1]))) {
      const bool separates = keeps_apart(axis);
      may_collide |= !separates;
      (separates && !decides_places(axis) ? along_rows : of_rows).push_back(all[axis]);
    }
  }

  /// Whether the position along some axis of the result tells that along this axis of the updates.
  bool keeps_apart(int axis) const {
    return std::ranges::any_of(sequence(0, count(scatter.indices)), [&](int place) {
      const Expr stride = stride_of(scatter.indices[place], axis).value_or(0);
      return !contains(scatter.axes, place) && stride.constant() && stride != 0 &&
             !(scatter.indices[place] - stride * all[axis]).has_indices();
    });
  }

  /// Whether an axis of the updates does more than move the place by a fixed stride.
  bool decides_places(int axis) const {
    const auto depends_on_it = [&](const Tensor& positions) {
      const auto* view = as<Reindex>(positions);
      return view == nullptr || uses_index(joined(view->indices, view->conditions), axis);
    };
    const auto uses = std::ranges::count_if(
        scatter.indices, [&](const Expr& index) { return uses_index(index, axis); });
    return uses > 1 || uses_index(scatter.conditions, axis) ||
           std::ranges::any_of(part(node.inputs, 2, count(node.inputs)), depends_on_it);
  }

  const Node& node;
  const Scatter& scatter;
  const Indices all;
  /// The variables that pick a row of updates, and those that run along it.
  Indices of_rows;
  Indices along_rows;
  bool may_collide = false;
};

/// The key of a row that goes nowhere.
constexpr int64_t nowhere = -1;

/// Writes the code for the update that the variables are bound to.
class Updater {
 public:
  Updater(StageWriter& stage, const Request& request, const UpdateAxes& axes)
      : stage_(stage),
        axes_(axes),
        strides_(request.strides.back()),
        dtype_(axes.node.types[0].dtype),
        result_(stage.builder.pure(Opcode::Buffer, {}, {}, count(request.group.body.inputs))) {}

  Value lands() const {
    Value holds = stage_.builder.boolean(true);
    for (const Expr& margin : axes_.scatter.conditions) holds = holds & stage_.space.holds(margin);
    return holds;
  }

  Value offset() const {
    Indices place = axes_.scatter.indices;
    for (int n = 0; n < count(axes_.scatter.axes); ++n) {
      const Value given = stage_.evaluator.element(axes_.node.inputs[2 + n], axes_.all);
      place[axes_.scatter.axes[n]] = stage_.evaluator.checked_position(axes_.node, n, given);
    }
    return stage_.space.value(offset_of(place, strides_));
  }

  /// How far the update lies from the start of its row.
  Value offset_along_row() const {
    Indices place = axes_.scatter.indices;
    for (const int axis : axes_.scatter.axes) place[axis] = 0;
    Expr total = 0;
    for (const Expr& variable : axes_.along_rows) {
      total = total + variable * stride_of(offset_of(place, strides_), variable.atom()->id).value();
    }
    return stage_.space.value(total);
  }

  Value read(Value offset) const {
    return from_memory(stage_.builder.reload({memory_type(dtype_)}, {result_, offset}), dtype_);
  }
  void write(Value offset, Value value) const {
    stage_.builder.store({result_, offset}, to_memory(value, dtype_));
  }
  Value applied_to(Value old) const {
    const Value update = stage_.evaluator.element(axes_.node.inputs[1], axes_.all);
    return axes_.scatter.op ? apply_map(*axes_.scatter.op, {old, update}, dtype_) : update;
  }

 private:
  StageWriter& stage_;
  const UpdateAxes& axes_;
  const Shape& strides_;
  const DType dtype_;
  const Value result_;
};

void add_base(const Request& request, const Target& target, const Node& node,
              KernelStages& program) {
  Request base = request;
  base.group.body.outputs = {node.inputs[0]};
  program.stages = schedule_pointwise(base, target).stages;
  program.stages[0].copied_argument = position_among(request.group.body.inputs, node.inputs[0]);
}

void add_lone_updates(const Request& request, const Target& target, const UpdateAxes& axes,
                      KernelStages& program) {
  StageWriter stage(request, target);
  const Updater updater(stage, request, axes);
  stage.for_each_item(element_count(extents_of(axes.all)), [&](Value item) {
    stage.space.bind_all(axes.all, item);
    stage.builder.when(updater.lands(), [&] {
      const Value offset = updater.offset();
      updater.write(offset, updater.applied_to(updater.read(offset)));
    });
  });
  stage.finish(program);
}

/// Where each row starts in the result, and its number, in the order of the former.
struct SortedRows {
  Expr count;
  Expr starts;
  Expr numbers;
};

SortedRows sort_rows(const Request& request, const Target& target, const UpdateAxes& axes,
                     KernelStages& program) {
  // With nothing along the rows there are no updates, and so no indices to check.
  const Expr rows =
      element_count(extents_of(axes.of_rows)) * flag_of(element_count(extents_of(axes.along_rows)));
  SortedRows sorted{rows, program.reserve_scratch(DType::UInt64, rows),
                    program.reserve_scratch(DType::Int64, rows)};
  const auto key = [&](StageWriter& stage, Value /*line*/, Value row) {
    stage.space.bind_all(axes.of_rows, row);
    stage.space.bind_all(axes.along_rows, stage.builder.integer(0));
    const Updater updater(stage, request, axes);
    const Value lands = updater.lands();
    Value start;
    stage.only_where(lands, [&] { start = updater.offset(); });
    return convert(select(lands, start, stage.builder.integer(nowhere)), DType::UInt64);
  };
  const auto deliver = [&](StageWriter& stage, const Ordering::Placed& entry) {
    stage.builder.store({stage.scratch(sorted.starts), entry.place}, entry.key);
    stage.builder.store({stage.scratch(sorted.numbers), entry.place}, entry.position);
  };
  add_sorting_stages(request, target, {1, rows, DType::UInt64, key, deliver}, program);
  return sorted;
}

void add_sorted_updates(const Request& request, const Target& target, const UpdateAxes& axes,
                        KernelStages& program) {
  const SortedRows rows = sort_rows(request, target, axes, program);
  StageWriter stage(request, target);
  Builder& builder = stage.builder;
  const Updater updater(stage, request, axes);
  const Expr place = stage.space.variable(rows.count);
  const Value end = stage.space.value(rows.count);
  const auto start_at = [&](Value at) {
    const Value is_there = (at >= 0) & (at < end);
    return select(is_there, builder.reload({}, {stage.scratch(rows.starts), at}, is_there),
                  builder.integer(nowhere));
  };
  const Indices variables = joined({place}, axes.along_rows);
  stage.for_each_item(element_count(extents_of(variables)), [&](Value item) {
    stage.space.bind_all(variables, item);
    const Value first = stage.space.value(place);
    const Value start = start_at(first);
    builder.when((!equal(start, nowhere)) & (!equal(start, start_at(first - 1))), [&] {
      const Value offset = start + updater.offset_along_row();
      const Value element = builder.variable(updater.read(offset));
      builder.loop_while_below(first, end, [&](Value at) {
        stage.space.bind_all(axes.of_rows, builder.reload({}, {stage.scratch(rows.numbers), at}));
        builder.write(element, updater.applied_to(builder.read(element)));
        return select(equal(start_at(at + 1), start), at + 1, end);
      });
      updater.write(offset, builder.read(element));
    });
  });
  stage.finish(program);
}

}  // namespace

KernelStages schedule_scatter(const Request& request, const Target& target) {
  const UpdateAxes axes(Node::of(request.group.body.outputs[0]));
  KernelStages program{.floating_point_operations = operation_count(request.group.body)};
  add_base(request, target, axes.node, program);
  (axes.may_collide ? add_sorted_updates : add_lone_updates)(request, target, axes, program);
  return program;
}

}  // namespace plait::gpu
