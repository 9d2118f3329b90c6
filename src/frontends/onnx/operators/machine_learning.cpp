#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "frontends/onnx/operators/translations.h"
#include "plait/activations.h"
#include "plait/layers.h"

namespace plait::onnx {

using namespace ops;

namespace {

Results translate_array_feature_extractor(Call& call) {
  const Tensor& x = call.input(0);
  return take(rank_of(x) == 1 ? expand_dims(x, 0) : x, flatten(call.input(1)), -1);
}

Results translate_binarizer(Call& call) {
  return through_floats(call.input(0), [&](const Tensor& x) {
    return cast(x > call.real("threshold", 0), x.dtype());
  });
}

/// The keys or the values, from whichever of their attributes is set.
Tensor label_list(Call& call, const std::string& name) {
  if (const auto list = call.find<Tensor>(name + "_tensor")) {
    if (rank_of(*list) == 1) return *list;
    fail<FormatError>("{}_tensor must be a vector, not {}", name, type_of(*list));
  }
  if (const auto list = call.find<Sizes>(name + "_int64s")) return constant_list(*list);
  if (const auto list = call.find<std::vector<double>>(name + "_floats")) {
    return constant_list(map_each(*list, [](double x) { return static_cast<float>(x); }));
  }
  return constant_list(call.required<std::vector<std::string>>(name + "_strings"));
}

/// A vector of one element.
Tensor default_label(Call& call, DType dtype) {
  const std::string word = call.find<std::string>("default_string").value_or("_Unused");
  const int64_t whole = call.integer("default_int64", -1);
  const double number = call.real("default_float", -0.0);
  if (const auto given = call.find<Tensor>("default_tensor")) {
    if (given->dtype() == dtype) return reshape(*given, {1});
    throw FormatError("default_tensor must have the element type of the values");
  }
  if (dtype == DType::String) return constant_list(std::vector{word});
  return cast(is_float(dtype) ? constant_list(std::vector{number}) : size_list({whole}), dtype);
}

Tensor encode_labels(Call& call, const Tensor& keys, const Tensor& values) {
  if (shape_of(keys) != shape_of(values)) throw FormatError("there must be a value for each key");
  const Tensor table = concat({default_label(call, values.dtype()), values});
  return take(table, position_among(call.input(0), keys) + 1, 0);
}

Results translate_label_encoder(Call& call) {
  if (call.opset() >= 2) {
    const Tensor keys = label_list(call, "keys");
    return encode_labels(call, keys, label_list(call, "values"));
  }
  const Tensor names = constant_list(call.required<std::vector<std::string>>("classes_strings"));
  const Tensor numbers = positions(shape_of(names), 0);
  return call.input(0).dtype() == DType::String ? encode_labels(call, names, numbers)
                                                : encode_labels(call, numbers, names);
}

// In a tree ensemble, all samples go down all trees together, one level in each round of a loop.
// Interior nodes are numbered from 0, and leaf n is -1 - n.

/// What comparing a feature at a node can show, as bits.
constexpr int64_t feature_is_less = 1;
constexpr int64_t feature_is_equal = 2;
constexpr int64_t feature_is_greater = 4;
constexpr int64_t feature_is_unordered = 8;
constexpr int64_t feature_is_missing = 16;
constexpr int64_t feature_is_member = 32;

/// The outcomes that choose the true branch, for each of ONNX's modes.
constexpr auto branch_mode_outcomes = std::to_array<int64_t>(
    {feature_is_less | feature_is_equal, feature_is_less, feature_is_greater | feature_is_equal,
     feature_is_greater, feature_is_equal,
     feature_is_less | feature_is_greater | feature_is_unordered, feature_is_member});

Sizes checked_tree_list(Sizes list, std::string_view name, int64_t size, int64_t limit) {
  const auto is_valid = [&](int64_t value) { return value >= 0 && value < limit; };
  if (std::ssize(list) == size && std::ranges::all_of(list, is_valid)) return list;
  fail<FormatError>("the attribute {} must be {} numbers below {}", quote(name), size, limit);
}

Tensor tree_float_list(Call& call, std::string_view name) {
  const auto list = call.required<Tensor>(name);
  if (is_float(list.dtype()) && rank_of(list) == 1) return list;
  fail<FormatError>("the attribute {} must be a vector of floats", quote(name));
}

class Forest {
 public:
  Forest(Call& call, int64_t leaves)
      : splits_(tree_float_list(call, "nodes_splits")), size_(shape_of(splits_)[0].offset()) {
    features_ = checked_tree_list(call.required<Sizes>("nodes_featureids"), "nodes_featureids",
                                  size_, std::numeric_limits<int64_t>::max());
    children_ = joined(read_children(call, "false", leaves), read_children(call, "true", leaves));
    const auto roots = call.required<Sizes>("tree_roots");
    roots_ = checked_tree_list(roots, "tree_roots", std::ssize(roots), size_);
    read_outcomes(call);
    read_members(call);
    call.ignore("nodes_hitrates");
  }

  /// For each sample and each tree, the leaf that it comes to.
  Tensor find_leaves(const Tensor& x) const {
    const Tensor start = broadcast_to(constant_list(roots_), {shape_of(x)[0], std::ssize(roots_)});
    const Round descend = [&](const Tensor& /*level*/, const Tensors& state) -> Tensors {
      const Tensor node = maximum(state[0], 0);
      const Tensor value = take_along_axis(x, take(constant_list(features_), node, 0), 1);
      const Tensor is_true = (compare(value, node) & take(constant_list(outcomes_), node, 0)) != 0;
      const Tensor child = take(constant_list(children_), where(is_true, node + size_, node), 0);
      return {where(state[0] < 0, state[0], child)};
    };
    return -1 - repeat_rounds(depth(), {start}, descend)[0];
  }

 private:
  Sizes read_children(Call& call, std::string_view side, int64_t leaves) const {
    const std::string flags = text("nodes_{}leafs", side);
    const std::string name = text("nodes_{}nodeids", side);
    const Sizes is_leaf = checked_tree_list(call.required<Sizes>(flags), flags, size_, 2);
    Sizes children =
        checked_tree_list(call.required<Sizes>(name), name, size_, std::max(size_, leaves));
    for (int64_t n = 0; n < size_; ++n) {
      if (children[n] >= (is_leaf[n] != 0 ? leaves : size_)) {
        fail<FormatError>("the {} branch of node {} leads nowhere", side, n);
      }
      if (is_leaf[n] != 0) children[n] = -1 - children[n];
    }
    return children;
  }

  void read_outcomes(Call& call) {
    const auto given = call.required<Tensor>("nodes_modes");
    if (given.dtype() != DType::UInt8) throw FormatError("nodes_modes must be uint8");
    const std::span<const std::byte> bytes = array_of(given).bytes();
    const Sizes modes = checked_tree_list(map_each(bytes, std::to_integer<int64_t>), "nodes_modes",
                                          size_, count(branch_mode_outcomes));
    constexpr std::string_view name = "nodes_missing_value_tracks_true";
    const Sizes takes_missing =
        checked_tree_list(call.find<Sizes>(name).value_or(Sizes(size_)), name, size_, 2);
    for (int64_t n = 0; n < size_; ++n) {
      outcomes_.push_back(branch_mode_outcomes[modes[n]] | takes_missing[n] * feature_is_missing);
    }
  }

  /// The attribute has a set for each node that tests membership, and each ends in NaN.
  void read_members(Call& call) {
    const std::optional<Tensor> given = call.find<Tensor>("membership_values");
    if (given && !is_float(given->dtype())) throw FormatError("membership_values must be floats");
    const int64_t total = given ? array_of(*given).size() : 0;
    int64_t position = 0;
    std::map<double, int64_t> numbers;
    for (int64_t node = 0; node < size_; ++node) {
      if ((outcomes_[node] & feature_is_member) == 0) continue;
      if (position >= total) fail<FormatError>("membership_values has no set for node {}", node);
      while (position < total) {
        const double value = array_of(*given).at(position++).real();
        if (std::isnan(value)) break;
        const auto [entry, is_new] = numbers.try_emplace(value, std::ssize(members_));
        if (is_new) members_.push_back(value);
        memberships_.push_back(entry->second * size_ + node);
      }
    }
  }

  /// The most interior nodes on a path. Each level holds the nodes whose parents have all come.
  int64_t depth() const {
    Sizes parents(size_);
    for (const int64_t child : children_) {
      if (child >= 0) ++parents[child];
    }
    Sizes level;
    for (int64_t node = 0; node < size_; ++node) {
      if (parents[node] == 0) level.push_back(node);
    }
    int64_t levels = 0;
    for (; !level.empty(); ++levels) {
      for (const int64_t node : std::exchange(level, {})) {
        for (const int64_t child : {children_[node], children_[node + size_]}) {
          if (child >= 0 && --parents[child] == 0) level.push_back(child);
        }
      }
    }
    if (parents != Sizes(size_)) throw FormatError("the nodes of the trees form a cycle");
    return levels;
  }

  Tensor compare(const Tensor& value, const Tensor& node) const {
    const Tensor threshold = take(splits_, node, 0);
    const Tensor unordered =
        where(isnan(value), feature_is_unordered | feature_is_missing, feature_is_unordered);
    Tensor outcome = where(value < threshold, feature_is_less,
                           where(value > threshold, feature_is_greater,
                                 where(value == threshold, feature_is_equal, unordered)));
    if (members_.empty()) return outcome;
    const Tensor number = position_among(cast(value, DType::Float64), constant_list(members_));
    const Tensor place = position_among(number * size_ + node, constant_list(memberships_));
    return outcome | where(place < 0, 0, feature_is_member);
  }

  Tensor splits_;
  int64_t size_;
  Sizes features_;
  /// The false branch of each node, and then the true ones.
  Sizes children_;
  Sizes roots_;
  Sizes outcomes_;
  /// The distinct values in all sets, and for each in a node's set, its position * size_ + node.
  std::vector<double> members_;
  Sizes memberships_;
};

/// A target that no leaf contributes to stays 0.
Tensor aggregate_leaves(Call& call, const Tensor& targets, const Tensor& weights, int64_t width) {
  static const std::vector<std::string> reductions = {"add", "add", "min", "max"};
  const int64_t code = call.integer("aggregate_function", 1);
  if (code < 0 || code >= count(reductions)) fail<FormatError>("no aggregate_function is {}", code);
  const Tensor scores = put_along_axis(zeros({shape_of(targets)[0], width}, weights.dtype()),
                                       targets, weights, 1, reductions[code], code < 2);
  return code == 0 ? scores / shape_of(targets)[1].offset() : scores;
}

Tensor transform_tree_scores(int64_t code, const Tensor& scores) {
  switch (code) {
    case 0: return scores;
    case 1: return softmax(scores);
    case 2: return sigmoid(scores);
    case 3:
      // The softmax that leaves zeros out, with ONNX Runtime's measure of zero.
      return softmax(where(abs(scores) <= 1e-7, -infinity, scores));
    case 4: return erfinv(scores * 2 - 1) * std::numbers::sqrt2;
    default: fail<FormatError>("no post_transform is {}", code);
  }
}

Results translate_tree_ensemble(Call& call) {
  const Tensor& x = float_input(call);
  if (rank_of(x) != 2) fail<ArgumentError>("expected [batch, features], got {}", type_of(x));
  const Tensor weights = cast(tree_float_list(call, "leaf_weights"), arithmetic_type(x.dtype()));
  const int64_t leaves = shape_of(weights)[0].offset();
  const auto width = call.required<int64_t>("n_targets");
  const Sizes targets =
      checked_tree_list(call.required<Sizes>("leaf_targetids"), "leaf_targetids", leaves, width);
  const Tensor reached = Forest(call, leaves).find_leaves(x);
  const Tensor scores = aggregate_leaves(call, take(constant_list(targets), reached, 0),
                                         take(weights, reached, 0), width);
  return cast(transform_tree_scores(call.integer("post_transform", 0), scores), x.dtype());
}

}  // namespace

OperatorTable machine_learning_operators() {
  return {
      {"ai.onnx.ml::ArrayFeatureExtractor", translate_array_feature_extractor},
      {"ai.onnx.ml::Binarizer", translate_binarizer},
      {"ai.onnx.ml::LabelEncoder", translate_label_encoder},
      {"ai.onnx.ml::TreeEnsemble", translate_tree_ensemble},
  };
}

}  // namespace plait::onnx
