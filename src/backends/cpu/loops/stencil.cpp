#include "backends/cpu/schedules.h"
#include "graph/rows.h"
#include "graph/winograd_transform.h"

// The rows schedule for results that each come from a few neighbours, with the lanes along the last
// axis: Winograd's transforms, and windows that do not slide. The neighbours are spelled out.
// A task takes some patches of the result, each of which is one position unless a WinogradTransform
// unrolls it:
//
//   for each patch           in two versions: clear of the padding, and near it
//     for each vector
//       compute the Winograd transforms, and then each position of the patch

namespace plait::cpu {
namespace {

using namespace kernel;

/// How many elements of the result make a task.
constexpr int64_t stencil_chunk = 2048;

class StencilWriter : KernelWriter {
 public:
  StencilWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        shape_(shape_of(body_.outputs[0])),
        unrolling_(request.group.unrolling.begin(), request.group.unrolling.end()),
        lane_(space_.variable(shape_.back())) {
    unrolling_.resize(shape_.size(), 1);
    unrolling_.pop_back();
    for (int axis = 0; axis < count(unrolling_); ++axis) {
      patch_.push_back(space_.variable(ceil_divide(shape_[axis], unrolling_[axis])));
    }
    Sizes within(unrolling_.size());
    do {
      Indices at = map_each(sequence(0, count(patch_)), [&](int axis) {
        return patch_[axis] * unrolling_[axis] + within[axis];
      });
      places_.push_back(joined(std::move(at), {lane_}));
    } while (advance(within, unrolling_));
    row_tile_ = request.row_tile.value_or(RowTile{0, element_count(extents_of(patch_))});
    survey();
  }

  ScheduledKernel write() {
    const int64_t patch_elements =
        count(places_) * std::min(shape_.back().bounds().high, stencil_chunk);
    const int64_t per_task =
        std::max<int64_t>(stencil_chunk / std::max<int64_t>(patch_elements, 1), 1);
    const Expr task = space_.variable(ceil_divide(row_tile_.rows, per_task));
    for_each_task({task}, [&] {
      const Value first = space_.value(row_tile_.first + task * per_task);
      for_each_patch(first,
                     at_most(first + per_task, space_.value(row_tile_.first + row_tile_.rows)));
    });
    return finish(floor_divide(operation_count(body_), element_count(extents_of(patch_))) *
                  row_tile_.rows);
  }

 private:
  /// Finds the outermost transforms with the places that they are read at, and the tests for
  /// padding.
  void survey() {
    const auto note_padding = [&](const Node& node, const Indices& at) {
      if (const auto* view = node.as<Reindex>()) {
        for (const Expr& margin : substitute_indices(view->conditions, at)) {
          if (lane_.constant() || !uses_index(margin, lane_.atom()->id)) margins_.push_back(margin);
        }
      }
      return true;
    };
    const auto note_mix = [&](const Node& node, const Indices& at) {
      if (!is_winograd_transform(node)) return note_padding(node, at);
      auto known = std::ranges::find(transforms_, &node, &TransformReads::node);
      if (known == transforms_.end()) known = transforms_.insert(known, {&node, {}});
      known->places.push_back(at);
      return false;
    };
    for (const Indices& place : places_) {
      for (const Tensor& result : body_.outputs) {
        evaluator_.walk(result, reshape_indices(place, shape_, shape_of(result)), note_mix);
      }
    }
    for (const TransformReads& transform : transforms_)
      evaluator_.walk(transform.node->result(), transform.places[0], note_padding);
  }

  /// Only the start of each line of patches takes divisions.
  void for_each_patch(Value begin, Value end) {
    const std::vector<int> axes = varying_axes(extents_of(patch_));
    if (axes.empty()) return write_patch();
    const Expr& fastest = patch_[axes.back()];
    builder_.loop_while_below(begin, end, [&](Value position) {
      space_.bind_all(patch_, position);
      const Value first = space_.value(fastest);
      const Value patches = at_most(space_.value(fastest.atom()->left) - first, end - position);
      builder_.loop(first, first + patches, 1, [&](Value at) {
        space_.bind(fastest, at);
        write_patch();
      });
      return position + patches;
    });
  }

  /// A lone position takes two registers at a time, for two chains of additions to overlap.
  void write_patch() {
    const int register_lanes = target_.lanes(DType::Float32);
    const bool is_paired = places_.size() == 1 && modulo(shape_.back(), 2 * register_lanes) == 0;
    const int lanes = fit_lanes(register_lanes * (is_paired ? 2 : 1), shape_.back());
    space_.specialize_on(margins_,
                         [&] { space_.for_each_vector(lane_, lanes, [&] { write_vector(); }); });
  }

  void write_vector() {
    for (const TransformReads& transform : transforms_) {
      evaluator_.compute_together(transform.node->result(), transform.places);
      if (!is_checked_winograd_transform(*transform.node)) continue;
      const Value scratch =
          reserve_scratch(transform.node->types[0].dtype, checked_tile_limit * space_.lanes());
      check_winograd_transform(space_, evaluator_, *transform.node, transform.places, scratch);
    }
    for (const Indices& place : places_) {
      Value exists = builder_.boolean(true);
      for (int axis = 0; axis < count(patch_); ++axis) {
        const bool may_overhang =
            place[axis].offset() > 0 && modulo(shape_[axis], unrolling_[axis]) != 0;
        if (may_overhang) exists = exists & space_.holds(shape_[axis] - 1 - place[axis]);
      }
      builder_.when(exists, [&] { evaluator_.store_results(place); });
    }
  }

  struct TransformReads {
    const Node* node;
    std::vector<Indices> places;
  };

  const Shape shape_;
  /// For each axis but the last.
  Sizes unrolling_;
  RowTile row_tile_;

  // Index variables, and the positions of a patch in terms of them.
  const Expr lane_;
  Indices patch_;
  std::vector<Indices> places_;

  std::vector<TransformReads> transforms_;
  std::vector<Expr> margins_;
};

}  // namespace

ScheduledKernel schedule_stencil(const Request& request, const Target& target) {
  return StencilWriter(request, target).write();
}

}  // namespace plait::cpu
