#include "ops/classical/trees.h"

#include <cmath>

#include "frontends/onnx/ml/scores.h"

// TreeEnsemble lists splits and leaves apart. The two older operators list the nodes of both kinds
// together, each under the numbers of its tree and of itself.

namespace plait::onnx {
namespace {

using namespace ops;
using Test = TreeEnsemble::Test;

constexpr int64_t any_number = std::numeric_limits<int64_t>::max();

Sizes checked_tree_list(Sizes list, std::string_view name, int64_t size, int64_t limit) {
  const auto is_valid = [&](int64_t value) { return value >= 0 && value < limit; };
  if (std::ssize(list) == size && std::ranges::all_of(list, is_valid)) return list;
  if (limit == any_number)
    fail<FormatError>("the attribute {} must be {} numbers from 0 on", quote(name), size);
  fail<FormatError>("the attribute {} must be {} numbers below {}", quote(name), size, limit);
}

Sizes tree_list(Call& call, std::string_view name, int64_t size, int64_t limit = any_number) {
  return checked_tree_list(call.required<Sizes>(name), name, size, limit);
}

Sizes read_nan_flags(Call& call, int64_t size) {
  constexpr std::string_view name = "nodes_missing_value_tracks_true";
  const Sizes flags = call.find<Sizes>(name).value_or(Sizes());
  return flags.empty() ? Sizes(size) : checked_tree_list(flags, name, size, 2);
}

std::vector<double> floats_in_attribute(Call& call, std::string_view name) {
  const auto list = call.required<Tensor>(name);
  if (!is_float(list.dtype()) || rank_of(list) != 1) {
    fail<FormatError>("the attribute {} must be a vector of floats", quote(name));
  }
  const Array& array = array_of(list);
  std::vector<double> values(array.size());
  for (int64_t n = 0; n < array.size(); ++n) values[n] = array.at(n).real();
  return values;
}

/// Float64 does not fit a list, so there is a tensor of a longer name for it.
std::vector<double> list_or_tensor(Call& call, std::string_view name) {
  const std::string other = text("{}_as_tensor", name);
  std::vector<double> list = float_list(call, name);
  return call.has_attribute(other) ? floats_in_attribute(call, other) : list;
}

/// These are in the order of TreeEnsemble's codes.
enum class Aggregate : uint8_t { Average, Sum, Minimum, Maximum };

Tensor aggregate_votes(const Tensor& x, const TreeEnsemble& trees, Aggregate aggregate) {
  constexpr std::array combinations{MapOp::Add, MapOp::Add, MapOp::Minimum, MapOp::Maximum};
  const Tensor totals = evaluate_trees(x, trees, combinations[static_cast<int>(aggregate)]);
  return aggregate == Aggregate::Average ? totals / std::ssize(trees.roots) : totals;
}

Sizes read_branches(Call& call, std::string_view side, int64_t splits, int64_t leaves) {
  const Sizes is_leaf = tree_list(call, text("nodes_{}leafs", side), splits, 2);
  Sizes branches = tree_list(call, text("nodes_{}nodeids", side), splits, std::max(splits, leaves));
  for (int64_t n = 0; n < splits; ++n) {
    if (branches[n] >= (is_leaf[n] != 0 ? leaves : splits)) {
      fail<FormatError>("the {} branch of node {} leads nowhere", side, n);
    }
    if (is_leaf[n] != 0) branches[n] = -1 - branches[n];
  }
  return branches;
}

/// The attribute has a set for each split that tests membership, and each ends in NaN.
void read_members(Call& call, std::vector<TreeEnsemble::Split>& splits) {
  constexpr std::string_view name = "membership_values";
  const auto values =
      call.has_attribute(name) ? floats_in_attribute(call, name) : std::vector<double>();
  auto next = values.begin();
  for (int n = 0; n < count(splits); ++n) {
    if (splits[n].test != Test::Member) continue;
    if (next == values.end()) fail<FormatError>("membership_values has no set for node {}", n);
    const auto end = std::find_if(next, values.end(), [](double x) { return std::isnan(x); });
    splits[n].values.assign(next, end);
    next = end == values.end() ? end : end + 1;
  }
}

std::vector<TreeEnsemble::Split> read_splits(Call& call, int64_t leaves) {
  const std::vector<double> thresholds = floats_in_attribute(call, "nodes_splits");
  const int64_t size = std::ssize(thresholds);
  const Sizes features = tree_list(call, "nodes_featureids", size);
  const Sizes if_false = read_branches(call, "false", size, leaves);
  const Sizes if_true = read_branches(call, "true", size, leaves);
  const auto given = call.required<Tensor>("nodes_modes");
  if (given.dtype() != DType::UInt8) throw FormatError("nodes_modes must be uint8");
  const Sizes modes = checked_tree_list(map_each(array_of(given).bytes(), std::to_integer<int64_t>),
                                        "nodes_modes", size, static_cast<int>(Test::Member) + 1);
  const Sizes nan_passes = read_nan_flags(call, size);
  auto splits = map_each(sequence(0, count(thresholds)), [&](int n) -> TreeEnsemble::Split {
    return {features[n],     static_cast<Test>(modes[n]),
            {thresholds[n]}, nan_passes[n] != 0,
            if_false[n],     if_true[n]};
  });
  read_members(call, splits);
  return splits;
}

template <class Enumeration>
Enumeration read_code(Call& call, std::string_view name, Enumeration usual, Enumeration last) {
  const int64_t code = call.integer(name, static_cast<int>(usual));
  if (code < 0 || code > static_cast<int>(last)) fail<FormatError>("no {} is {}", name, code);
  return static_cast<Enumeration>(code);
}

Results translate_tree_ensemble(Call& call) {
  if (rank_of(float_input(call)) != 2) {
    fail<ArgumentError>("expected [batch, features], got {}", type_of(call.input(0)));
  }
  call.ignore("nodes_hitrates");
  TreeEnsemble trees;
  const std::vector<double> weights = floats_in_attribute(call, "leaf_weights");
  trees.leaves = std::ssize(weights);
  trees.targets = counting_attribute(call, "n_targets");
  for (int64_t leaf = 0;
       const int64_t target : tree_list(call, "leaf_targetids", trees.leaves, trees.targets)) {
    trees.votes.push_back({leaf, target, weights[leaf]});
    ++leaf;
  }
  trees.splits = read_splits(call, trees.leaves);
  const auto roots = call.required<Sizes>("tree_roots");
  trees.roots = checked_tree_list(roots, "tree_roots", std::ssize(roots), std::ssize(trees.splits));
  const Tensor scores =
      aggregate_votes(feature_rows(call, /*keeps_float64=*/true), trees,
                      read_code(call, "aggregate_function", Aggregate::Sum, Aggregate::Maximum));
  const PostTransform transform =
      read_code(call, "post_transform", PostTransform::None, PostTransform::Probit);
  return cast(transform_scores(transform, scores), call.input(0).dtype());
}

/// Finds the nodes of the older operators by their two numbers.
class NodeNumbers {
 public:
  /// `branches` says what a branch to each node is in a TreeEnsemble.
  NodeNumbers(const Sizes& trees, const Sizes& nodes, const Sizes& branches) {
    for (size_t n = 0; n < trees.size(); ++n) entries_.push_back({trees[n], nodes[n], branches[n]});
    std::ranges::sort(entries_);
    const auto twice = std::ranges::adjacent_find(entries_, {}, numbers_of);
    if (twice == entries_.end()) return;
    fail<FormatError>("tree {} has the node {} twice", (*twice)[0], (*twice)[1]);
  }

  int64_t branch_to(int64_t tree, int64_t node) const {
    const auto found = std::ranges::lower_bound(entries_, std::pair(tree, node), {}, numbers_of);
    if (found != entries_.end() && numbers_of(*found) == std::pair(tree, node)) return (*found)[2];
    fail<FormatError>("tree {} has no node {}", tree, node);
  }

 private:
  using Entry = std::array<int64_t, 3>;
  static std::pair<int64_t, int64_t> numbers_of(const Entry& entry) { return {entry[0], entry[1]}; }

  std::vector<Entry> entries_;
};

Test test_named(const std::string& mode) {
  constexpr std::array<std::string_view, 6> names{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                  "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  if (!contains(names, mode)) fail<FormatError>("a node cannot have the mode {}", quote(mode));
  return static_cast<Test>(std::ranges::find(names, mode) - names.begin());
}

/// The attributes of the votes have names that start with `prefix`.
void read_votes(Call& call, std::string_view prefix, const NodeNumbers& numbers,
                TreeEnsemble& trees) {
  const std::vector<double> weights = list_or_tensor(call, text("{}_weights", prefix));
  const int64_t size = std::ssize(weights);
  const Sizes owners = tree_list(call, text("{}_treeids", prefix), size);
  const Sizes nodes = tree_list(call, text("{}_nodeids", prefix), size);
  const Sizes targets = tree_list(call, text("{}_ids", prefix), size, trees.targets);
  std::unordered_set<int64_t> voted;
  for (int64_t n = 0; n < size; ++n) {
    // Some converters give weights to splits too, where no row ends.
    const int64_t branch = numbers.branch_to(owners[n], nodes[n]);
    // With one target ONNX Runtime counts only a leaf's first vote, and skl2onnx relies on that.
    if (branch >= 0 || (trees.targets == 1 && !voted.insert(branch).second)) continue;
    trees.votes.push_back({-1 - branch, targets[n], weights[n]});
  }
}

TreeEnsemble read_numbered_trees(Call& call, std::string_view prefix, int64_t targets) {
  call.ignore("nodes_hitrates");
  call.ignore("nodes_hitrates_as_tensor");
  const auto modes = call.required<std::vector<std::string>>("nodes_modes");
  const int64_t size = std::ssize(modes);
  TreeEnsemble trees;
  trees.targets = targets;
  int64_t splits = 0;
  const Sizes branches = map_each(modes, [&](const std::string& mode) {
    return mode == "LEAF" ? -1 - trees.leaves++ : splits++;
  });
  const Sizes owners = tree_list(call, "nodes_treeids", size);
  const NodeNumbers numbers(owners, tree_list(call, "nodes_nodeids", size), branches);
  // These lists hold anything for a leaf.
  const auto features = call.required<Sizes>("nodes_featureids");
  const auto if_false = call.required<Sizes>("nodes_falsenodeids");
  const auto if_true = call.required<Sizes>("nodes_truenodeids");
  const std::vector<double> thresholds = list_or_tensor(call, "nodes_values");
  for (const size_t length :
       {features.size(), if_false.size(), if_true.size(), thresholds.size()}) {
    if (length != modes.size()) throw FormatError("the lists of the nodes must have one length");
  }
  const Sizes nan_passes = read_nan_flags(call, size);
  std::unordered_set<int64_t> seen;
  for (int64_t n = 0; n < size; ++n) {
    if (seen.insert(owners[n]).second) trees.roots.push_back(branches[n]);
    if (branches[n] < 0) continue;
    if (features[n] < 0) fail<FormatError>("a split cannot test feature {}", features[n]);
    trees.splits.push_back({features[n],
                            test_named(modes[n]),
                            {thresholds[n]},
                            nan_passes[n] != 0,
                            numbers.branch_to(owners[n], if_false[n]),
                            numbers.branch_to(owners[n], if_true[n])});
  }
  read_votes(call, prefix, numbers, trees);
  return trees;
}

Tensor with_base_values(const Tensor& totals, std::vector<double> base) {
  if (base.empty()) return totals;
  const int64_t targets = shape_of(totals)[1].offset();
  if (std::ssize(base) > targets) throw FormatError("there are more base values than scores");
  base.resize(targets);
  return totals + cast(constant_list(base), totals.dtype());
}

Results translate_tree_regressor(Call& call) {
  const TreeEnsemble trees =
      read_numbered_trees(call, "target", counting_attribute(call, "n_targets"));
  const auto aggregate =
      call.has_attribute("aggregate_function")
          ? call.enumerator<Aggregate>("aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"})
          : Aggregate::Sum;
  const Tensor totals =
      aggregate_votes(feature_rows(call, /*keeps_float64=*/true), trees, aggregate);
  const Tensor values = with_base_values(totals, list_or_tensor(call, "base_values"));
  return cast(transform_regression(read_post_transform(call), values), DType::Float32);
}

/// Converters give two classes one score, which they file under the first class although it speaks
/// for the second.
Results translate_tree_classifier(Call& call) {
  const Tensor labels = strings_or_integers(call, "classlabels_strings", "classlabels_int64s");
  TreeEnsemble trees = read_numbered_trees(call, "class", shape_of(labels)[0].offset());
  const std::vector<double> base = list_or_tensor(call, "base_values");
  const PostTransform transform = read_post_transform(call);
  const auto is_first = [](const TreeEnsemble::Vote& vote) { return vote.target == 0; };
  const bool has_one_score =
      trees.targets == 2 && base.size() < 2 && std::ranges::all_of(trees.votes, is_first);
  if (has_one_score) trees.targets = 1;
  const Tensor scores = with_base_values(
      aggregate_votes(feature_rows(call, /*keeps_float64=*/true), trees, Aggregate::Sum), base);
  if (!has_one_score) {
    return Tensors{take(labels, argmax(scores, 1), 0),
                   cast(transform_regression(transform, scores), DType::Float32)};
  }
  const auto is_negative = [](const TreeEnsemble::Vote& vote) { return vote.weight < 0; };
  const bool is_probability =
      transform != PostTransform::Logistic && std::ranges::none_of(trees.votes, is_negative);
  const Tensor is_second = flatten(scores) > (is_probability ? 0.5 : 0.0);
  return Tensors{take(labels, cast(is_second, DType::Int64), 0),
                 cast(binary_scores(transform, scores, is_probability), DType::Float32)};
}

}  // namespace

OperatorTable ml_tree_operators() {
  return {
      {"ai.onnx.ml::TreeEnsemble", translate_tree_ensemble},
      {"ai.onnx.ml::TreeEnsembleClassifier", translate_tree_classifier},
      {"ai.onnx.ml::TreeEnsembleRegressor", translate_tree_regressor},
  };
}

}  // namespace plait::onnx
