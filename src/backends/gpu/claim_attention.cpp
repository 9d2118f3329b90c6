#include <cmath>

#include "backends/gpu/library_calls.h"
#include "backends/gpu/linear_scores.h"
#include "ops/attention/attention.h"
#include "ops/core/core.h"

// Gives half-precision attention to a library, where its score is linear. Libraries promise nothing
// for a row that sees no key. So they are given none: a bias of -inf is made finite, and such
// rows are put right by other means.

namespace plait::gpu {
namespace {

Tensor hidden_unless(const Tensor& shows, const Tensor& bias) {
  return where(shows, bias, ops::scalar_like(bias, -ops::infinity));
}

/// Shrinks `tensor` to size 1 along the heads, and along the other batch axes, where it repeats.
Tensor without_repeats(const Tensor& tensor) {
  Shape shape = shape_of(tensor);
  const int heads = count(shape) - 3;
  const auto varies = [&](int axis) { return may_vary_along(tensor, axis); };
  if (heads >= 0 && !varies(heads)) shape[heads] = 1;
  if (std::ranges::none_of(sequence(0, heads), varies))
    std::fill_n(shape.begin(), std::max(heads, 0), 1);
  return reindex(tensor, shape, identity_indices(shape));
}

/// Sees `tensor` as [batch, heads, rows, columns], where the heads are the last batch axis.
std::optional<LibraryOperand> as_heads(const Tensor& tensor) {
  const Shape shape = joined(Shape(rank_of(tensor) < 3 ? 1 : 0, 1), shape_of(tensor));
  const Shape outer = part(shape, 0, count(shape) - 3);
  const Indices variables =
      identity_indices(joined({element_count(outer)}, part(shape, count(outer), count(shape))));
  const Indices at = joined(unflatten_index(variables[0], outer), part(variables, 1, 4));
  return strided_operand(tensor, part(at, count(at) - rank_of(tensor), count(at)), variables);
}

class AttentionClaim {
 public:
  AttentionClaim(const Node& node, Tensors matrices, LinearScore score)
      : node_(node), matrices_(std::move(matrices)), score_(std::move(score)) {
    for (const int n : {0, 1}) matrices_[n] = score_.absorb_scale(matrices_[n]);
    if (const std::optional<Tensor>& shows = score_.shown_keys) {
      Tensor& keys = matrices_[1];
      keys = where(ops::narrow(*shows, rank_of(keys) - 2, 0, 1), keys, ops::scalar_like(keys, 0));
      score_.bias = hidden_unless(
          *shows, score_.bias.value_or(ops::zeros_of({DType::Float32, shape_of(*shows)})));
    }
    if (score_.bias) score_.bias = without_repeats(*score_.bias);
  }

  Tensor result() {
    LibraryCall call{.kind = LibraryCall::Kind::Attention,
                     .has_bias = score_.bias.has_value(),
                     .scale = static_cast<float>(score_.scale),
                     .is_causal = score_.is_causal};
    add_operand(call, matrices_[0]);
    add_operand(call, swapaxes(matrices_[1], -1, -2), /*may_share_heads=*/true);
    for (Shape* list : {&call.operands[1].sizes, &call.operands[1].strides})
      std::swap((*list)[2], (*list)[3]);
    add_operand(call, matrices_[2], /*may_share_heads=*/true);
    if (score_.bias) add_operand(call, library_bias());
    // The heads of a query lie side by side, as the product that follows wants them.
    const Shape& shape = node_.types[0].shape;
    Sizes order = ops::listed_axes({}, count(shape));
    if (count(order) > 2) std::swap(order.rbegin()[1], order.rbegin()[2]);
    const Tensor stored =
        input("", {matrices_[0].dtype(), shape_of(ops::permute(node_.result(), order))});
    call.operands.push_back(as_heads(ops::permute(stored, order)).value());
    call.operands.back().buffer = count(call.operands) - 1;
    const Tensor mixed =
        make_library_call(call, inputs_, std::bind_front(&AttentionClaim::define, this), order);
    return undefined_row() == ops::UndefinedRow::NaN ? mixed : with_undefined_rows(mixed);
  }

 private:
  ops::UndefinedRow undefined_row() const {
    return attributes_of<ops::AttentionAttributes>(node_).undefined;
  }

  /// True for each row whose bias hides all the keys that it could see.
  Tensor sees_no_key() const {
    const Tensor& bias = score_.bias.value();
    const Tensor seen = score_.is_causal ? hidden_unless(causal_mask(shape_of(bias)), bias) : bias;
    const Tensor largest = reduce(MapOp::Maximum, seen, {rank_of(bias) - 1});
    const Tensor has_keys = less(ops::size_value(0), ops::size_value(shape_of(bias).back()));
    return logical_and(equal(largest, ops::scalar_like(largest, -ops::infinity)), has_keys);
  }

  /// A row that must come out NaN gets NaN as its bias. Layers share that work, where putting the
  /// row right afterwards would take a pass over each one's result.
  Tensor library_bias() const {
    const Tensor& bias = score_.bias.value();
    const auto number = [&](double value) { return ops::scalar_like(bias, value); };
    Tensor finite = where(equal(bias, number(-ops::infinity)), number(2 * absorbing_bias),
                          maximum(bias, number(absorbing_bias)));
    if (undefined_row() != ops::UndefinedRow::NaN) return finite;
    return where(sees_no_key(), number(std::nan("")), finite);
  }

  /// An operand is copied unless its rows are runs of memory that start on whole vectors.
  void add_operand(LibraryCall& call, Tensor tensor, bool may_share_heads = false) {
    const int heads = rank_of(tensor) - 3;
    if (may_share_heads && heads >= 0 && !may_vary_along(tensor, heads))
      tensor = ops::narrow(tensor, heads, 0, 1);
    const auto suits = [](const LibraryOperand& operand) {
      return operand.strides[3] == 1 && std::ranges::all_of(sequence(0, 3), [&](int axis) {
               return operand.sizes[axis] == 1 || (operand.strides[axis].bounds().high > 0 &&
                                                   modulo(operand.strides[axis], 8) == 0);
             });
    };
    if (const auto direct = as_heads(tensor);
        as_view(tensor) != nullptr && !(direct && suits(*direct))) {
      tensor = stored_copy(tensor);
    }
    call.operands.push_back(as_heads(tensor).value());
    call.operands.back().buffer = count(inputs_);
    inputs_.push_back(tensor);
  }

  Tensors define(const Tensors& inputs) const {
    const auto wide = [&](int n) { return ops::cast(inputs[n], DType::Float32); };
    const ops::AttentionOperands operands{wide(0), swapaxes(wide(1), -1, -2), wide(2),
                                          part(inputs, 3, count(inputs))};
    const auto score = [&](const Tensor& products, const Tensors& extras) {
      const Tensor scaled = products * ops::scalar_like(products, score_.scale);
      const Tensor biased = extras.empty() ? scaled : scaled + extras[0];
      return score_.is_causal ? hidden_unless(causal_mask(shape_of(biased)), biased) : biased;
    };
    return {ops::cast(ops::attention(operands, score, ops::UndefinedRow::NaN), inputs[0].dtype())};
  }

  Tensor with_undefined_rows(const Tensor& mixed) const {
    std::optional<Tensor> is_undefined;
    if (score_.bias) is_undefined = sees_no_key();
    if (undefined_row() == ops::UndefinedRow::Zero)
      is_undefined = is_undefined ? logical_or(*is_undefined, isnan(mixed)) : isnan(mixed);
    if (!is_undefined) return mixed;
    // Weights of 0 still let a value that is not finite through.
    const Tensor values = ops::cast(matrices_[2], DType::Float32);
    const Tensor unweighted =
        reduce(MapOp::Add, values * ops::scalar_like(values, 0), {rank_of(mixed) - 2});
    return where(*is_undefined, ops::cast(unweighted, mixed.dtype()), mixed);
  }

  const Node& node_;
  Tensors matrices_;
  LinearScore score_;
  Tensors inputs_;
};

bool suits_library(const Node& node, const Tensors& matrices, const Uses& uses) {
  const DType dtype = matrices[0].dtype();
  const auto is_head_size = [](const Expr& size) {
    return size.constant() && size.offset() % 8 == 0 && size.offset() > 0 && size.offset() <= 256;
  };
  // A library reads no array with gaps, so a decoder's cache could not grow in place.
  Tensor keys = LinearScore().absorb_scale(before_widening(node.inputs[1]));
  if (as_view(keys) != nullptr) keys = Tensor(input_of(keys));
  const bool reads_cache = as<Concat>(keys) != nullptr && uses.is_output(keys);
  return is_half(dtype) && matrices[1].dtype() == dtype && matrices[2].dtype() == dtype &&
         !reads_cache && is_head_size(shape_of(matrices[0]).back()) &&
         is_head_size(shape_of(matrices[2]).back()) &&
         is_soon_rounded(node.result(), dtype, uses) &&
         is_worth_a_call(element_count(shape_of(matrices[0])) * shape_of(matrices[1]).back());
}

}  // namespace

Function claim_attention(const Function& function, const LibraryOffer& offer) {
  const Uses uses(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const Tensors operands = renamed(node.inputs);
        // A call's result is widened to the type that attention had, only to be rounded again.
        if (is_map(node.result(), MapOp::Cast) &&
            before_widening(operands[0]).dtype() == node.types[0].dtype) {
          return Tensors{before_widening(operands[0])};
        }
        const Composite* attention = as_composite(node.result(), ops::attention_name);
        if (attention == nullptr || node.types.size() > 1) return std::nullopt;
        const Tensors matrices = map_each(part(operands, 0, ops::first_extra), before_widening);
        if (!suits_library(node, matrices, uses)) return std::nullopt;
        const auto score =
            LinearScore::of(*attention, part(operands, ops::first_extra, count(operands)));
        if (!score || !offer(LibraryCall::Kind::Attention, matrices[0].dtype()))
          return std::nullopt;
        return Tensors{
            ops::cast(AttentionClaim(node, matrices, *score).result(), node.types[0].dtype)};
      });
}

}  // namespace plait::gpu
