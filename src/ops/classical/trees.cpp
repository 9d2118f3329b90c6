#include "ops/classical/trees.h"

#include <bit>
#include <cmath>

#include "ops/core/core.h"

namespace plait::ops {
namespace {

/// The ensemble, with each split as one or more tests of whether a column is at least a threshold.
/// A column is a feature or its negative. NaN passes no such test, so the sign decides where it
/// goes.
template <class Float>
class Comparisons {
 public:
  struct Comparison {
    int64_t column = 0;
    Float threshold = 0;
    /// The branches for failing and for passing, numbered as those of splits are.
    std::array<int64_t, 2> next = {};
  };

  explicit Comparisons(const TreeEnsemble& trees) : nodes(trees.splits.size()) {
    for (size_t n = 0; n < trees.splits.size(); ++n) {
      const Comparison first = convert(trees.splits[n]);
      nodes[n] = first;
    }
  }

  /// The most comparisons on a path from each node. Nodes are listed after all their parents.
  Sizes depths() const {
    Sizes parents(nodes.size());
    for (const Comparison& node : nodes) {
      for (const int64_t child : node.next) {
        if (child >= 0) ++parents[child];
      }
    }
    Sizes order;
    for (int64_t n = 0; n < std::ssize(nodes); ++n) {
      if (parents[n] == 0) order.push_back(n);
    }
    for (size_t n = 0; n < order.size(); ++n) {
      for (const int64_t child : nodes[order[n]].next) {
        if (child >= 0 && --parents[child] == 0) order.push_back(child);
      }
    }
    if (order.size() < nodes.size()) throw FormatError("the nodes of the trees form a cycle");
    Sizes found(nodes.size());
    for (auto n = order.rbegin(); n != order.rend(); ++n) {
      for (const int64_t child : nodes[*n].next) {
        found[*n] = std::max(found[*n], 1 + (child >= 0 ? found[child] : 0));
      }
    }
    return found;
  }

  /// Split n starts at node n.
  std::vector<Comparison> nodes;
  /// What each column is made of.
  Sizes features;
  std::vector<Float> signs;

 private:
  using Split = TreeEnsemble::Split;
  static constexpr Float largest = std::numeric_limits<Float>::infinity();

  /// The least number above `value`. If there is none, NaN is a threshold that nothing passes.
  static Float above(Float value) {
    return value == largest ? std::numeric_limits<Float>::quiet_NaN()
                            : std::nextafter(value, largest);
  }

  int64_t column_of(int64_t feature, bool is_negated) {
    const auto [entry, is_new] = columns_.try_emplace({feature, is_negated}, std::ssize(features));
    if (is_new) {
      features.push_back(feature);
      signs.push_back(is_negated ? -1 : 1);
    }
    return entry->second;
  }

  int64_t add(const Comparison& node) {
    nodes.push_back(node);
    return std::ssize(nodes) - 1;
  }

  Comparison convert(const Split& split) {
    using enum TreeEnsemble::Test;
    if (split.test == Equal || split.test == NotEqual || split.test == Member)
      return search_set(split);
    const bool is_less = split.test == LessEqual || split.test == Less;
    const auto value = static_cast<Float>(split.values.at(0));
    Float least = is_less ? -value : value;
    if (split.test == Less || split.test == Greater) least = above(least);
    if (!split.nan_passes) {
      return {column_of(split.feature, is_less), least, {split.if_false, split.if_true}};
    }
    // The opposite test is one that NaN fails too.
    return {column_of(split.feature, !is_less),
            std::isnan(least) ? -largest : above(-least),
            {split.if_true, split.if_false}};
  }

  /// A binary search among the points at which membership changes.
  Comparison search_set(const Split& split) {
    std::vector<Float> bounds;
    for (const double member : split.values) {
      if (!std::isnan(member)) bounds.push_back(static_cast<Float>(member));
    }
    std::ranges::sort(bounds);
    bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
    const bool is_negated = split.test == TreeEnsemble::Test::NotEqual;
    const int64_t inside = is_negated ? split.if_false : split.if_true;
    const int64_t outside = is_negated ? split.if_true : split.if_false;
    const int64_t column = column_of(split.feature, false);
    const std::function<Comparison(std::span<const Float>)> search =
        [&](auto members) -> Comparison {
      if (members.empty()) return {column, 0, {outside, outside}};
      const size_t half = members.size() / 2;
      if (half > 0) {
        return {column,
                members[half],
                {add(search(members.first(half))), add(search(members.subspan(half)))}};
      }
      return {column, members[0], {outside, add({column, above(members[0]), {inside, outside}})}};
    };
    if (is_negated || !split.nan_passes) return search(bounds);
    return {column, -largest, {inside, add(search(bounds))}};
  }

  std::map<std::pair<int64_t, bool>, int64_t> columns_;
};

template <class Element>
Tensor vector_of(const std::vector<Element>& elements) {
  return Tensor({std::ssize(elements)}, elements);
}

/// The operands from TreeColumns to TreeDepths, and the depth of the deepest tree.
template <class Float>
std::pair<Tensors, int64_t> lay_out_trees(const Tensor& x, const TreeEnsemble& trees) {
  using Word = std::conditional_t<sizeof(Float) == 4, int32_t, int64_t>;
  const Comparisons<Float> comparisons(trees);
  // The trees that fill up the last group are one leaf, which has no votes.
  Sizes roots = trees.roots;
  roots.resize((roots.size() / tree_group + 1) * tree_group, -1 - trees.leaves);
  constexpr int64_t most_nodes = int64_t{1} << 27;
  if (std::ssize(comparisons.nodes) + std::ssize(roots) + trees.leaves > most_nodes) {
    fail<UnsupportedError>("the trees are past the limit of {} nodes", most_nodes);
  }
  std::vector<Word> slots;
  std::vector<Float> thresholds;
  const auto add_slot = [&](int64_t branch) {
    std::array<Word, SlotWords> words{};
    Float threshold = std::numeric_limits<Float>::quiet_NaN();
    if (branch >= 0) {
      words[SlotColumn] = static_cast<Word>(comparisons.nodes[branch].column);
      words[SlotNext] = static_cast<Word>((std::ssize(roots) + 2 * branch) * SlotWords);
      threshold = comparisons.nodes[branch].threshold;
    } else {
      words[SlotNext] = static_cast<Word>(slots.size());
      words[SlotLeaf] = static_cast<Word>(-1 - branch);
    }
    words[SlotThreshold] = std::bit_cast<Word>(threshold);
    slots.insert(slots.end(), words.begin(), words.end());
    thresholds.push_back(threshold);
  };
  std::ranges::for_each(roots, add_slot);
  for (const auto& node : comparisons.nodes) std::ranges::for_each(node.next, add_slot);

  const Sizes below = comparisons.depths();
  const auto depths = map_each(
      roots, [&](int64_t root) { return static_cast<int32_t>(root >= 0 ? below[root] : 0); });
  const Tensor columns =
      comparisons.features.empty()
          ? zeros({shape_of(x)[0], 1}, x.dtype())
          : take(x, vector_of(comparisons.features), 1) * vector_of(comparisons.signs);
  return {{columns, vector_of(slots), vector_of(thresholds), vector_of(depths)},
          std::ranges::max(depths)};
}

/// The votes of each leaf, for as many consecutive targets as the widest leaf needs. A boosted tree
/// votes for one class of many, and a tree of a forest for all.
struct LeafTable {
  LeafTable(const TreeEnsemble& trees, MapOp combine)
      : first_targets(trees.leaves + 1, trees.targets) {
    for (const auto& [leaf, target, weight] : trees.votes) {
      first_targets[leaf] = std::min(first_targets[leaf], target);
    }
    for (const auto& [leaf, target, weight] : trees.votes) {
      window = std::max(window, target - first_targets[leaf] + 1);
    }
    window = window <= tree_group
                 ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window)))
                 : (window + tree_group - 1) / tree_group * tree_group;
    targets = std::max(trees.targets, window);
    for (int64_t& first : first_targets) first = std::min(first, targets - window);
    checked_byte_count(DType::Float64, {trees.leaves + 1, window});
    weights.resize((trees.leaves + 1) * window, identity_of(combine, DType::Float64).real());
    for (const auto& [leaf, target, weight] : trees.votes) {
      double& total = weights[leaf * window + target - first_targets[leaf]];
      total = combine == MapOp::Add       ? total + weight
              : combine == MapOp::Minimum ? std::min(weight, total)
                                          : std::max(weight, total);
    }
  }

  Sizes first_targets;
  int64_t window = 1;
  int64_t targets = 0;
  std::vector<double> weights;
};

/// All rows go down all trees together, one level in each round of a loop.
Tensor define_tree_walk(const TreeWalk& walk, const Tensors& operands) {
  const Tensor& columns = operands[TreeColumns];
  const Expr& rows = shape_of(columns)[0];
  const auto word = [&](const Tensor& slot, SlotWord which) {
    return cast(take(operands[TreeSlots], slot + static_cast<int>(which), 0), DType::Int64);
  };
  constexpr int words = SlotWords;
  const Round descend = [&](const Tensor& /*level*/, const Tensors& slots) -> Tensors {
    const Tensor value = take_along_axis(columns, word(slots[0], SlotColumn), 1);
    const Tensor threshold = take(operands[TreeThresholds], floor_divide(slots[0], words), 0);
    return {word(slots[0], SlotNext) + where(value >= threshold, words, 0)};
  };
  const Tensor roots = positions({rows, shape_of(operands[TreeDepths])[0]}, 1) * words;
  const Tensor leaves = word(repeat_rounds(walk.depth, {roots}, descend)[0], SlotLeaf);
  const Tensor weights = take(operands[LeafWeights], leaves, 0);
  if (shape_of(weights)[2] == walk.targets) return squeeze(reduce(walk.combine, weights, {1}), 1);
  const Tensor firsts = cast(take(operands[LeafTargets], leaves, 0), DType::Int64);
  const Tensor targets = expand_dims(firsts, 2) + positions(shape_of(weights), 2);
  const Tensor start = constant(identity_of(walk.combine, weights.dtype()));
  const char* name = walk.combine == MapOp::Add       ? "add"
                     : walk.combine == MapOp::Minimum ? "min"
                                                      : "max";
  return put_along_axis(broadcast_to(start, {rows, walk.targets}), flatten(targets, 1),
                        flatten(weights, 1), 1, name);
}

Tensor walk_trees(Tensors operands, int64_t depth, const TreeEnsemble& trees, MapOp combine) {
  const LeafTable table(trees, combine);
  const Sizes sizes{trees.leaves + 1, table.window};
  const auto narrowed = [](double weight) { return static_cast<float>(weight); };
  operands.push_back(operands[TreeColumns].dtype() == DType::Float64
                         ? Tensor(sizes, table.weights)
                         : Tensor(sizes, map_each(table.weights, narrowed)));
  operands.push_back(
      vector_of(map_each(table.first_targets, [](int64_t x) { return static_cast<int32_t>(x); })));
  const TreeWalk walk{combine, table.targets, depth};
  const Tensor totals =
      composite(std::string(tree_walk_name), walk, operands,
                [&](const Tensors& x) { return Tensors{define_tree_walk(walk, x)}; })[0];
  return narrow(totals, 1, 0, trees.targets);
}

}  // namespace

Tensor evaluate_trees(const Tensor& x, const TreeEnsemble& trees, MapOp combine) {
  for (const TreeEnsemble::Split& split : trees.splits) {
    if (split.feature < shape_of(x)[1].bounds().high) continue;
    fail<ArgumentError>("a tree asks for feature {} of {}", split.feature, type_of(x));
  }
  const auto [operands, depth] =
      (x.dtype() == DType::Float64 ? lay_out_trees<double> : lay_out_trees<float>)(x, trees);
  Tensor totals = walk_trees(operands, depth, trees, combine);
  if (combine == MapOp::Add) return totals;
  TreeEnsemble counting{.splits = {},
                        .roots = {},
                        .votes = trees.votes,
                        .leaves = trees.leaves,
                        .targets = trees.targets};
  for (TreeEnsemble::Vote& vote : counting.votes) vote.weight = 1;
  return where(walk_trees(operands, depth, counting, MapOp::Add) > 0, totals, 0);
}

}  // namespace plait::ops
