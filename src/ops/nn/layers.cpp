#include "plait/layers.h"

#include "ops/core/core.h"
#include "ops/core/random.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"
#include "plait/activations.h"
#include "plait/transforms.h"

// Linear maps, embeddings, dropout and the losses.

namespace plait {

using namespace ops;

namespace {

void check_probability(double value, std::string_view name, std::string_view what) {
  if (value >= 0 && value <= 1) return;
  fail<ArgumentError>("{}: {} must be from 0 to 1, not {}", name, what, value);
}

/// The rows of `table` that `rows` name. A lookup would let a negative one count from the end, so
/// those are first moved out of its range.
Tensor look_up(const Tensor& table, const Tensor& rows, std::string_view name) {
  const OriginScope scope(text("{}; any negative index is refused, and shown less the size", name));
  const Tensor checked = where(rows < 0, rows - size_value(shape_of(table)[0]), rows);
  const Shape shape = joined(shape_of(rows), part(shape_of(table), 1, rank_of(table)));
  const Indices at = identity_indices(shape);
  return gather(table, joined({0}, part(at, rank_of(rows), count(at))), {0},
                {reindex(checked, shape, part(at, 0, rank_of(rows)))});
}

Tensor total(const Tensor& x) { return reshape(sum_over(x, listed_axes({}, rank_of(x))), {}); }

/// A mean divides by `weight`.
Tensor combine(const Tensor& losses, LossReduction reduction, const Tensor& weight) {
  if (reduction == LossReduction::None) return losses;
  return reduction == LossReduction::Sum ? total(losses) : total(losses) / weight;
}

Tensor combine(const Tensor& losses, LossReduction reduction) {
  return combine(losses, reduction,
                 cast(size_value(element_count(shape_of(losses))), losses.dtype()));
}

/// -log_softmax(logits) at `classes`, which has size 1 along `axis`. Neither it nor its gradient
/// stores anything else as large as the logits.
Tensor negative_log_likelihood(const Tensor& logits, const Tensor& classes, int axis) {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    const Tensor peak = max_over(operands[0], {axis});
    const Tensor chosen =
        gather(operands[0], identity_indices(shape_of(peak)), {axis}, {operands[1]});
    return {log_partition(operands[0] - peak, axis) - (chosen - peak)};
  };
  const auto derivative = [axis](const Backward& backward) -> Tensors {
    const Tensor& x = backward.inputs[0];
    const Tensor is_target = positions(shape_of(x), axis) == backward.inputs[1];
    return {(softmax(x, axis) - cast(is_target, x.dtype())) * backward.cotangents[0], Tensor()};
  };
  return composite("cross_entropy", AlongAxis{axis}, {logits, classes}, definition, {},
                   derivative)[0];
}

/// The logits of one call of cross_entropy, and the weights of their classes.
struct Classification {
  Classification(const Tensor& given, const std::optional<Tensor>& class_weights)
      : logits(widen(given)), axis(rank_of(given) > 1 ? 1 : 0), classes(shape_of(given)[axis]) {
    if (!class_weights) return;
    check_shape(*class_weights, {classes}, "cross_entropy", "weight");
    weights = cast(*class_weights, logits.dtype());
  }

  /// The loss against a distribution that broadcasts to the logits. The class axis stays.
  Tensor loss_against(const Tensor& probabilities) const {
    Tensor terms = log_softmax(logits, axis) * probabilities;
    if (weights) {
      terms *= reindex(*weights, shape_of(logits), {Expr::index(axis, classes)});
    }
    return -sum_over(terms, {axis});
  }

  Tensor uniform() const { return reciprocal(cast(size_value(classes), logits.dtype())); }

  Tensor logits;
  int axis;
  Expr classes;
  std::optional<Tensor> weights;
};

Tensor loss_for_probabilities(const Classification& problem, const Tensor& target,
                              const CrossEntropyOptions& options) {
  check_shape(target, shape_of(problem.logits), "cross_entropy", "probabilities");
  const double smoothing = options.label_smoothing;
  const Tensor smoothed =
      cast(target, problem.logits.dtype()) * (1 - smoothing) + problem.uniform() * smoothing;
  return combine(squeeze(problem.loss_against(smoothed), {problem.axis}), options.reduction);
}

Tensor loss_for_classes(const Classification& problem, const Tensor& target,
                        const CrossEntropyOptions& options) {
  Shape shape = shape_of(problem.logits);
  shape.erase(shape.begin() + problem.axis);
  check_shape(target, shape, "cross_entropy", "target");
  const Tensor given = broadcast_to(as_int64(target, "cross_entropy"), shape);
  const Tensor is_counted = expand_dims(given != options.ignore_index, {problem.axis});
  // The gradient reads these too, so a bad target is found even if the loss goes unused.
  const Tensor classes =
      look_up(positions({problem.classes}, 0),
              where(is_counted, expand_dims(given, {problem.axis}), 0), "cross_entropy");

  Tensor losses = negative_log_likelihood(problem.logits, classes, problem.axis);
  Tensor shares = cast(is_counted, losses.dtype());
  if (problem.weights) {
    shares = where(is_counted, look_up(*problem.weights, classes, "cross_entropy"), 0);
    losses *= shares;
  }
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    losses = losses * (1 - smoothing) + problem.loss_against(problem.uniform()) * smoothing;
  }
  return combine(squeeze(where(is_counted, losses, 0), {problem.axis}), options.reduction,
                 total(shares));
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  if (rank_of(x) == 0 || rank_of(weight) != 2 || x.dtype() != weight.dtype() ||
      !assume_equal(shape_of(x).back(), shape_of(weight)[1])) {
    fail<ArgumentError>("linear: expected [..., in] and [out, in] of one type, got {} and {}",
                        type_of(x), type_of(weight));
  }
  if (!bias) return matmul(x, swapaxes(weight, 0, 1));
  check_shape(*bias, {shape_of(weight)[0]}, "linear", "bias");
  if (bias->dtype() != x.dtype()) {
    fail<ArgumentError>("linear: the types of {} and the bias {} differ", type_of(x),
                        type_of(*bias));
  }
  return widened(x, [&](const Tensor& wide) {
    return linear(wide, cast(weight, wide.dtype())) + cast(*bias, wide.dtype());
  });
}

Tensor embedding(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx) {
  if (rank_of(weight) != 2) {
    fail<ArgumentError>("embedding: expected a matrix of weights, got {}", type_of(weight));
  }
  const Tensor rows = as_int64(indices, "embedding");
  Tensor vectors = look_up(weight, rows, "embedding");
  if (!padding_idx) return vectors;
  const Expr& size = shape_of(weight)[0];
  const Expr padding = *padding_idx < 0 ? size + *padding_idx : *padding_idx;
  if (!assume_at_least(padding, 0) || !assume_at_least(size - 1, padding)) {
    fail<ArgumentError>("embedding: padding_idx {} is no row of {}", *padding_idx, type_of(weight));
  }
  return where(expand_dims(rows == size_value(padding), {-1}), stop_gradient(vectors), vectors);
}

Tensor dropout(const Tensor& x, double p, bool training, const std::optional<Tensor>& key) {
  check_floats(x, "dropout");
  check_probability(p, "dropout", "p");
  if (!training || p == 0) return x;
  return widened(x, [&](const Tensor& wide) { return random::drop_elements(wide, p, key); });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  check_floats(logits, "cross_entropy");
  check_probability(options.label_smoothing, "cross_entropy", "label_smoothing");
  if (rank_of(logits) == 0) fail<ArgumentError>("cross_entropy: the logits have no class axis");
  const Classification problem(logits, options.weight);
  return cast(is_float(target.dtype()) ? loss_for_probabilities(problem, target, options)
                                       : loss_for_classes(problem, target, options),
              logits.dtype());
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const std::optional<Tensor>& weight, std::optional<int64_t> ignore_index,
                LossReduction reduction) {
  constexpr std::string_view name = "nll_loss";
  check_floats(log_probabilities, name);
  if (rank_of(log_probabilities) == 0) fail<ArgumentError>("{}: there is no class axis", name);
  const int axis = rank_of(log_probabilities) > 1 ? 1 : 0;
  Shape shape = shape_of(log_probabilities);
  const Expr classes = shape[axis];
  shape.erase(shape.begin() + axis);
  const Tensor given = as_int64(with_shape(target, shape, name, "target"), name);
  const Tensor is_counted = ignore_index ? given != *ignore_index : full(shape, true);
  const Tensor chosen = integers_below(where(is_counted, given, 0), classes);
  return widened(log_probabilities, [&](const Tensor& x) {
    Tensor shares = ones(shape, x.dtype());
    if (weight) {
      check_floats(*weight, name);
      shares = take(cast(with_shape(*weight, {classes}, name, "weight"), x.dtype()), chosen, 0);
    }
    const Tensor losses = -squeeze(take_along_axis(x, expand_dims(chosen, axis), axis), axis);
    return combine(where(is_counted, losses * shares, 0), reduction,
                   total(where(is_counted, shares, 0)));
  });
}

Tensor mse_loss(const Tensor& x, const Tensor& target, LossReduction reduction) {
  check_floats(x, "mse_loss");
  check_floats(target, "mse_loss");
  check_shape(target, shape_of(x), "mse_loss", "target");
  return widened(x, [&](const Tensor& wide) {
    return combine(square(wide - cast(target, wide.dtype())), reduction);
  });
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& weight,
                                        LossReduction reduction,
                                        const std::optional<Tensor>& pos_weight) {
  constexpr std::string_view name = "binary_cross_entropy_with_logits";
  check_floats(logits, name);
  check_shape(target, shape_of(logits), name, "target");
  return widened(logits, [&](const Tensor& x) {
    const auto spread = [&](const Tensor& operand) {
      return broadcast_to(cast(operand, x.dtype()), shape_of(x));
    };
    // -log(sigmoid(x)) is softplus(-x), and neither term can cancel the other.
    const Tensor truth = spread(target);
    const Tensor share = pos_weight ? truth * spread(*pos_weight) : truth;
    const Tensor losses = share * softplus(-x) + (1 - truth) * softplus(x);
    return combine(weight ? losses * spread(*weight) : losses, reduction);
  });
}

}  // namespace plait
