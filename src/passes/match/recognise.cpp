#include <cmath>

#include "graph/reading.h"
#include "graph/traversal.h"
#include "ops/attention/attention.h"
#include "ops/core/core.h"
#include "ops/nn/normalization.h"
#include "passes/passes.h"

namespace plait {
namespace {

/// How many operations may lie between the two products of an attention.
constexpr int score_size_limit = 32;

/// The axis along which `tensor` repeats a reduction of `source` over that one axis.
std::optional<int> repeated_reduction(const Tensor& tensor, MapOp op, const Tensor& source) {
  const Reindex* view = as_view(tensor);
  if (view == nullptr) return std::nullopt;
  const auto* reduction = as<Reduce>(input_of(tensor));
  if (reduction == nullptr || reduction->op != op || reduction->axes.size() != 1 ||
      !same(input_of(input_of(tensor)), source)) {
    return std::nullopt;
  }
  Indices expected = identity_indices(shape_of(source));
  expected[reduction->axes[0]] = 0;
  return view->indices == expected ? std::optional(reduction->axes[0]) : std::nullopt;
}

/// Matches exp(x - max(x)) / sum(exp(x - max(x))). Without the maximum it is another function: one
/// that overflows.
std::optional<Tensors> recognise_softmax(const Node& node, const Renaming& renamed) {
  if (!is_map(node.result(), MapOp::Divide) || !is_map(node.inputs[0], MapOp::Exp)) {
    return std::nullopt;
  }
  const Tensor& shifted = input_of(node.inputs[0]);
  const std::optional<int> axis = repeated_reduction(node.inputs[1], MapOp::Add, node.inputs[0]);
  if (!axis || !is_map(shifted, MapOp::Subtract) ||
      repeated_reduction(input_of(shifted, 1), MapOp::Maximum, input_of(shifted)) != axis) {
    return std::nullopt;
  }
  return Tensors{softmax(renamed(input_of(shifted)), *axis)};
}

/// The `x` of where(isnan(x), 0, x), which exporters put after the softmax of a masked attention.
std::optional<Reading> without_nan_filter(const Reading& read) {
  if (!is_map(read.tensor, MapOp::Select)) return std::nullopt;
  const Tensor& test = input_of(read.tensor, 0);
  const std::optional<Scalar> replacement = repeated_constant(input_of(read.tensor, 1));
  if (!replacement || replacement->real() != 0 || !is_map(test, MapOp::Not) ||
      !is_map(input_of(test), MapOp::Equal)) {
    return std::nullopt;
  }
  const auto is_filtered = [&](const Tensor& x) { return same(x, input_of(read.tensor, 2)); };
  if (!std::ranges::all_of(Node::of(input_of(test)).inputs, is_filtered)) return std::nullopt;
  return read.operand(2);
}

/// Matches one attention, walking back from the product of its weights and values. Each tensor is
/// read from the [batch..., query, key] positions of the weights.
class AttentionMatcher {
 public:
  AttentionMatcher(const Node& mixing, const Uses& uses, const Renaming& renamed)
      : mixing_(mixing),
        uses_(uses),
        renamed_(renamed),
        shape_(shape_of(mixing.inputs[0])),
        at_(identity_indices(shape_)) {}

  std::optional<Tensors> match() {
    Reading weights = Reading{mixing_.inputs[0], at_}.behind_views();
    const std::optional<Reading> filtered = without_nan_filter(weights);
    weights = filtered.value_or(weights);
    if (!is_softmax_over_keys(weights) || uses_.total(weights.tensor) > (filtered ? 3 : 1)) {
      return std::nullopt;
    }
    const std::optional<Tensor> scores = lift(weights.operand(0));
    if (!scores || !products_) return std::nullopt;
    const Function score{joined({*products_}, placeholders_), {*scores}};
    operands_.value = renamed_(mixing_.inputs[1]);
    return Tensors{ops::attention(
        operands_,
        [&](const Tensor& products, const Tensors& extras) {
          return call(score, joined({products}, extras))[0];
        },
        filtered ? ops::UndefinedRow::Zero : ops::UndefinedRow::NaN)};
  }

 private:
  bool is_softmax_over_keys(const Reading& read) const {
    const Composite* softmax = as_composite(read.tensor, ops::softmax_name);
    if (softmax == nullptr || !is_float(read.tensor.dtype())) return false;
    const int axis = softmax->attributes.as<AlongAxis>().axis;
    Indices others = read.indices;
    others.erase(others.begin() + axis);
    return read.indices[axis] == at_.back() && shape_of(read.tensor)[axis] == shape_.back() &&
           !uses_index(others, count(shape_) - 1);
  }

  bool is_query_key_product(const Reading& read) const {
    const int rank = count(read.indices);
    if (!is_plain_contraction(Node::of(read.tensor)) ||
        read.tensor.dtype() != mixing_.types[0].dtype) {
      return false;
    }
    const Indices batch = part(read.indices, 0, rank - 2);
    return part(read.indices, rank - 2, rank) == part(at_, count(at_) - 2) &&
           !uses_index(batch, count(at_) - 2) && !uses_index(batch, count(at_) - 1);
  }

  /// The tensor as part of the score function, or nothing if it does not come from the products.
  std::optional<Tensor> lift(const Reading& read) {
    for (const auto& [earlier, lifted] : lifted_) {
      if (same(earlier.tensor, read.tensor) && earlier.indices == read.indices) return lifted;
    }
    if (++visited_ > score_size_limit) return std::nullopt;
    std::optional<Tensor> lifted;
    if (!products_ && is_query_key_product(read)) {
      take_operands(read);
      lifted = products_ = input("", {read.tensor.dtype(), shape_});
    } else if (as<Map>(read.tensor) != nullptr && covers_scores(read)) {
      lifted = lift_map(read);
    }
    lifted_.emplace_back(read, lifted);
    return lifted;
  }

  /// A tensor smaller than the scores is a mask or a bias, which is better computed once, outside.
  bool covers_scores(const Reading& read) const {
    return element_count(shape_of(read.tensor)) == element_count(shape_);
  }

  std::optional<Tensor> lift_map(const Reading& read) {
    const Node& node = Node::of(read.tensor);
    const auto lifted = map_each(sequence(0, count(node.inputs)),
                                 [&](int position) { return lift(read.operand(position)); });
    if (std::ranges::none_of(lifted, [](const auto& operand) { return operand.has_value(); })) {
      return std::nullopt;
    }
    const MapOp op = node.as<Map>()->op;
    if (const auto scale = op == MapOp::Divide ? reciprocal_of(node.inputs[1]) : std::nullopt) {
      return map(MapOp::Multiply, {*lifted[0], extra(*scale)}, read.tensor.dtype());
    }
    const Tensors operands = map_each(sequence(0, count(lifted)), [&](int position) {
      if (lifted[position]) return *lifted[position];
      return extra(reindex(renamed_(node.inputs[position]), shape_, read.indices));
    });
    return map(*node.as<Map>(), operands, read.tensor.dtype());
  }

  static std::optional<Tensor> reciprocal_of(const Tensor& divisor) {
    const std::optional<Scalar> value = repeated_constant(divisor);
    if (!value || divisor.dtype() != DType::Float32) return std::nullopt;
    const float reciprocal = 1 / static_cast<float>(value->real());
    if (!std::isnormal(reciprocal)) return std::nullopt;
    return ops::scalar_like(divisor, reciprocal);
  }

  Tensor extra(const Tensor& value) {
    operands_.extras.push_back(value);
    placeholders_.push_back(input("", {value.dtype(), shape_}));
    return placeholders_.back();
  }

  void take_operands(const Reading& products) {
    const int batch_rank = count(shape_) - 2;
    const Expr depth = shape_of(input_of(products.tensor)).back();
    const auto operand = [&](int position, const Shape& matrix) {
      const Tensor source = renamed_(input_of(products.tensor, position));
      const Shape shape = joined(part(shape_, 0, batch_rank), matrix);
      Indices indices = part(products.indices, 0, rank_of(source) - 2);
      for (int axis = 0; axis < count(indices); ++axis) {
        if (shape_of(source)[axis] == 1) indices[axis] = 0;
      }
      return reindex(source, shape,
                     joined(indices, part(identity_indices(shape), batch_rank, count(shape))));
    };
    operands_.query = operand(0, {shape_[batch_rank], depth});
    operands_.key = operand(1, {depth, shape_.back()});
  }

  const Node& mixing_;
  const Uses& uses_;
  const Renaming& renamed_;
  const Shape shape_;
  const Indices at_;
  ops::AttentionOperands operands_;
  /// The inputs of the score function.
  std::optional<Tensor> products_;
  Tensors placeholders_;
  std::vector<std::pair<Reading, std::optional<Tensor>>> lifted_;
  int visited_ = 0;
};

}  // namespace

Function recognise(const Function& function) {
  const Function with_softmax = rewrite(find_contractions(function), recognise_softmax);
  const Uses uses(with_softmax);
  return rewrite(with_softmax, [&](const Node& node, const Renaming& renamed) {
    if (!is_plain_contraction(node)) return std::optional<Tensors>();
    return AttentionMatcher(node, uses, renamed).match();
  });
}

}  // namespace plait
