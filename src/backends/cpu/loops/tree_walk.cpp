#include "backends/cpu/schedules.h"
#include "kernel/elements.h"
#include "ops/classical/trees.h"

// The schedule of a tree ensemble. A step down a tree is a chain of loads with no branch, so eight
// walks take their steps in turn and hide each other's latency. A task is a block of rows:
//
//   for each tree                 it stays in the cache while the block passes through
//     for each eight rows         walk the one tree
//   for each row that is left
//     for each eight trees        walk them with the one row
//
// Either way a row's votes are combined in the order of the trees, in float64.

namespace plait::cpu {
namespace {

using namespace kernel;

constexpr int walks = ops::tree_group;

class TreeWalkWriter : KernelWriter {
 public:
  TreeWalkWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(main_node<Composite>(body_)),
        walk_(attributes_of<ops::TreeWalk>(node_)),
        dtype_(node_.types[0].dtype),
        window_(size_of(ops::LeafWeights, 1).offset()),
        type_{DType::Float64, static_cast<int>(std::min<int64_t>(window_, walks))} {}

  ScheduledKernel write() {
    const Expr& rows = size_of(ops::TreeColumns, 0);
    const Expr block_rows = rows_per_task(rows);
    const Expr block = space_.variable(ceil_divide(rows, block_rows));
    totals_ = reserve_scratch(DType::Float64, block_rows * walk_.targets);
    for_each_task({block}, [&] {
      first_row_ = space_.value(block * block_rows);
      const Value length = at_most(space_.value(rows) - first_row_, space_.value(block_rows));
      const Value start = builder_.constant(identity_of(walk_.combine, DType::Float64));
      builder_.loop(length * walk_.targets, [&](Value n) { builder_.store({totals_, n}, start); });
      const Value grouped = length & -walks;
      builder_.when(grouped > 0, [&] { walk_groups_of_rows(grouped); });
      builder_.loop(grouped, length, 1, [&](Value row) { walk_groups_of_trees(row); });
      store_results(length);
    });
    return finish(rows * size_of(ops::TreeDepths, 0) * (walk_.depth * 8 + window_));
  }

 private:
  const Expr& size_of(ops::TreeOperand operand, int axis) const {
    return shape_of(node_.inputs[operand])[axis];
  }

  Value load(Type type, ops::TreeOperand operand, Value offset) {
    return builder_.load(type, {evaluator_.pointer(node_.inputs[operand]), offset});
  }

  Value integer_at(ops::TreeOperand operand, Value offset) {
    return convert(load({node_.inputs[operand].dtype()}, operand, offset), DType::Int64);
  }

  /// Trees that outgrow the cache are read from memory once for each block, which is then longer.
  Expr rows_per_task(const Expr& rows) const {
    const bool is_large =
        size_of(ops::TreeSlots, 0).offset() * byte_width(dtype_) > target_.level3_bytes / 4;
    const Expr groups = ceil_divide(rows, threads_ * 2 * walks);
    return maximum(minimum(groups, (is_large ? 2048 : 128) / walks), 1) * walks;
  }

  void walk_groups_of_rows(Value length) {
    builder_.loop(space_.value(size_of(ops::TreeDepths, 0)), [&](Value tree) {
      const Value depth = integer_at(ops::TreeDepths, tree);
      builder_.loop(builder_.integer(0), length, walks, [&](Value first) {
        walk(map_each(sequence(0, walks), [&](int n) { return first + n; }), Values(walks, tree),
             depth);
      });
    });
  }

  void walk_groups_of_trees(Value row) {
    const Value end = space_.value(size_of(ops::TreeDepths, 0));
    builder_.loop(builder_.integer(0), end, walks, [&](Value first) {
      const Values trees = map_each(sequence(0, walks), [&](int n) { return first + n; });
      Value depth = builder_.integer(0);
      for (const Value tree : trees) depth = at_least(depth, integer_at(ops::TreeDepths, tree));
      walk(Values(walks, row), trees, depth);
    });
  }

  /// Takes each row down its tree, and counts the votes.
  void walk(const Values& rows, const Values& trees, Value depth) {
    // In deeper trees, most paths end long before the longest.
    constexpr int deepest_even_tree = 8;
    const Values slots =
        map_each(trees, [&](Value tree) { return builder_.variable(tree * int{ops::SlotWords}); });
    builder_.loop_while_below(builder_.integer(0), depth, [&](Value level) {
      Value changes = builder_.integer(0);
      for (int n = 0; n < walks; ++n) {
        const Value slot = builder_.read(slots[n]);
        const Value next = step(rows[n], slot);
        builder_.write(slots[n], next);
        changes = changes | (next ^ slot);
      }
      if (walk_.depth <= deepest_even_tree) return level + 1;
      return select(equal(changes, 0), depth, level + 1);
    });
    for (int n = 0; n < walks; ++n) {
      add_votes(rows[n], integer_at(ops::TreeSlots, builder_.read(slots[n]) + int{ops::SlotLeaf}));
    }
  }

  Value step(Value row, Value slot) {
    const Value start = (first_row_ + row) * size_of(ops::TreeColumns, 1).offset();
    const Value column = integer_at(ops::TreeSlots, slot + int{ops::SlotColumn});
    const Value passes = load({dtype_}, ops::TreeColumns, start + column) >=
                         load({dtype_}, ops::TreeSlots, slot + int{ops::SlotThreshold});
    return integer_at(ops::TreeSlots, slot + int{ops::SlotNext}) +
           convert(passes, DType::Int64) * int{ops::SlotWords};
  }

  void add_votes(Value row, Value leaf) {
    Value start = row * walk_.targets;
    if (window_ < walk_.targets) start = start + integer_at(ops::LeafTargets, leaf);
    const auto add = [&](Value n) {
      const Value weights = load({dtype_, type_.lanes}, ops::LeafWeights, leaf * window_ + n);
      const Address total{totals_, start + n};
      const Values both{builder_.reload(type_, total), convert(weights, DType::Float64)};
      builder_.store(total, apply_map(walk_.combine, both, DType::Float64));
    };
    if (window_ == type_.lanes) return add(builder_.integer(0));
    builder_.loop(builder_.integer(0), builder_.integer(window_), type_.lanes, add);
  }

  void store_results(Value length) {
    const Indices place =
        map_each(node_.types[0].shape, [&](const Expr& x) { return space_.variable(x); });
    builder_.loop(length, [&](Value row) {
      space_.bind(place[0], first_row_ + row);
      space_.for_each({place[1]}, [&] {
        const Address total{totals_, row * walk_.targets + space_.value(place[1])};
        evaluator_.store(0, place, convert(builder_.reload({DType::Float64}, total), dtype_));
      });
    });
  }

  const Node& node_;
  const ops::TreeWalk& walk_;
  const DType dtype_;
  const int64_t window_;
  /// The type in which a part of a leaf's window is combined.
  const Type type_;
  /// Scratch: [rows, targets].
  Value totals_;
  Value first_row_;
};

}  // namespace

ScheduledKernel schedule_tree_walk(const Request& request, const Target& target) {
  return TreeWalkWriter(request, target).write();
}

}  // namespace plait::cpu
