#pragma once

#include "base/text.h"
#include "graph/node.h"

namespace plait::ops {

/// Decision trees, which may share nodes. A branch leads to the split of its number, or if that is
/// -1 - n, to leaf n.
struct TreeEnsemble {
  /// These are ONNX's modes, in its order.
  enum class Test : uint8_t { LessEqual, Less, GreaterEqual, Greater, Equal, NotEqual, Member };

  struct Split {
    int64_t feature = 0;
    Test test = Test::LessEqual;
    /// The threshold, or the members of a set.
    std::vector<double> values;
    /// Without this, a NaN passes only the test NotEqual.
    bool nan_passes = false;
    int64_t if_false = 0;
    int64_t if_true = 0;
  };

  /// What reaching a leaf contributes to one target.
  struct Vote {
    int64_t leaf = 0;
    int64_t target = 0;
    double weight = 0;
  };

  std::vector<Split> splits;
  Sizes roots;
  std::vector<Vote> votes;
  int64_t leaves = 0;
  int64_t targets = 0;
};

/// For each row of the float32 or float64 matrix `x`, combines the votes of the leaves that it
/// comes to, by Add, Minimum or Maximum. A target that gets no vote is 0. All numbers in `trees`
/// must be in range, and a cycle throws FormatError.
Tensor evaluate_trees(const Tensor& x, const TreeEnsemble& trees, MapOp combine);

// The composite behind it knows one kind of split: whether a column is at least a threshold. A tree
// is a table of *slots*, with its root in the slot of its own number. A slot names the first of two
// adjacent ones, and a row goes on to the second of those if it passes. A leaf's threshold is NaN,
// and it names itself, so any number of steps may be taken without a branch.

constexpr std::string_view tree_walk_name = "tree_walk";

/// The operands of the composite.
enum TreeOperand : uint8_t {
  /// [rows, columns] floats.
  TreeColumns,
  /// [slots * SlotWords] integers as wide as those floats.
  TreeSlots,
  /// [slots] floats, which the slots also hold as bits.
  TreeThresholds,
  /// [trees] int32: the most steps to a leaf.
  TreeDepths,
  /// [leaves, window] floats, for consecutive targets.
  LeafWeights,
  /// [leaves] int32: the first of those targets.
  LeafTargets,
};

/// The words of a slot. `SlotNext` counts words.
enum SlotWord : uint8_t { SlotColumn, SlotNext, SlotThreshold, SlotLeaf, SlotWords };

/// The number of trees is a multiple of this, and so is a window of more weights.
constexpr int tree_group = 8;

struct TreeWalk {
  MapOp combine;
  /// The result's columns, which every leaf's window lies within.
  int64_t targets;
  int64_t depth;
};
inline std::string to_string(const TreeWalk& walk) {
  return text("combine {}, {} targets, depth {}", static_cast<int>(walk.combine), walk.targets,
              walk.depth);
}

}  // namespace plait::ops
