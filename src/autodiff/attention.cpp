#include "ops/attention/attention.h"

#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "graph/traversal.h"
#include "ops/attention/dot_product.h"

namespace plait {
namespace {

using namespace ops;

/// Takes the arguments of `score` and the cotangent of its result, and gives that of the products.
Function pulled_back(const Function& score) {
  const auto types = map_each(joined(score.inputs, score.outputs), type_of);
  return trace(types, [&](const Tensors& all) -> Tensors {
    std::vector<bool> wanted(score.inputs.size());
    wanted[0] = true;
    const Tensor found = pull_back(score, part(all, 0, count(all) - 1), {all.back()}, wanted)[0];
    return {Node::is_set(found) ? found : zeros_of(types[0])};
  });
}

/// The shift only keeps the exponentials in range, and whatever uses it is the same for any shift.
/// So it counts as a constant.
AttentionRows rows_of(const Tensors& results, const Tensors& cotangents) {
  const Tensor& factor = results[2];
  const Tensor cotangent =
      Node::is_set(cotangents[0]) ? cotangents[0] : zeros_of(type_of(results[0]));
  const Tensor terms = cast(cotangent, factor.dtype()) * cast(results[0], factor.dtype());
  Tensor baseline = reduce(MapOp::Add, terms, {rank_of(terms) - 1});
  if (cotangents.size() > 2 && Node::is_set(cotangents[2])) {
    baseline = baseline + cotangents[2] * factor;
  }
  return {cotangent, results[1], factor, baseline};
}

/// A sink's value is zeros, so its weight has no cotangent of its own, and only the baseline is
/// left.
Tensor sink_cotangent(const Tensor& sink, const AttentionRows& rows) {
  const int keys = rank_of(sink) - 1;
  const Tensor weight = exp(narrow(sink, keys, 0, 1) - rows.shift) * rows.factor;
  return pad_axis(-(weight * rows.baseline), keys, 0, shape_of(sink)[keys] - 1,
                  scalar_like(sink, 0));
}

/// The composite of scaled_dot_product_attention, for a query, a key, a value and perhaps a mask.
Tensor dot_product_attention(const Tensors& operands, bool is_causal, std::optional<double> scale) {
  AttentionOptions options{.is_causal = is_causal, .scale = scale};
  if (operands.size() > 3) options.mask = operands[3];
  return DotProductAttention(operands.at(0), operands.at(1), operands.at(2), options).fused();
}

}  // namespace

Function prepare_attention(const Function& function) {
  return rewrite(function, [](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
    const Composite* attention = as_composite(node.result(), attention_name);
    if (attention == nullptr || node.types.size() > 1) return std::nullopt;
    return Tensors{attention_with_statistics(*attention, renamed(node.inputs))[0]};
  });
}

Tensors attention_cotangents(const Composite& attention, const Backward& backward) {
  // The cotangent of an extra other than a sink is as large as the scores, so nothing is saved.
  const bool has_sink = attention.attributes.as<AttentionAttributes>().has_sink;
  const int end = count(backward.wanted) - (has_sink ? 1 : 0);
  if (contains(part(backward.wanted, first_extra, end), true)) {
    return pull_back(attention.body, backward.inputs, backward.cotangents, backward.wanted);
  }
  const Tensors results = backward.results.size() > 1
                              ? backward.results
                              : attention_with_statistics(attention, backward.inputs);
  const AttentionRows rows = rows_of(results, backward.cotangents);
  Tensors cotangents = attention_backward(backward.inputs, rows, attention.parts[0],
                                          pulled_back(attention.parts[0]));
  cotangents[1] = swapaxes(cotangents[1], -1, -2);
  cotangents.resize(backward.inputs.size());
  if (has_sink && backward.wanted.back())
    cotangents.back() = sink_cotangent(backward.inputs.back(), rows);
  return cotangents;
}

Tensors detail::attention_with_log_sum_exp(const Tensors& operands, bool is_causal,
                                           std::optional<double> scale) {
  const Tensor whole = dot_product_attention(operands, is_causal, scale);
  const Tensors results = attention_with_statistics(*as<Composite>(whole), Node::of(whole).inputs);
  return {results[0], where(results[2] == 0, 0, results[1] - log(results[2]))};
}

Tensors detail::attention_gradients(const Tensors& operands, bool is_causal,
                                    std::optional<double> scale, const Tensor& result,
                                    const Tensor& log_sum_exp, const Tensor& cotangent) {
  const Tensor whole = dot_product_attention(operands, is_causal, scale);
  const Tensors& matrices = Node::of(whole).inputs;
  const Shape rows = joined(part(shape_of(whole), 0, rank_of(whole) - 1), {1});
  const auto fitted = [&](const Tensor& x, const Shape& shape) {
    return reshape(cast(x, whole.dtype()), shape);
  };
  const Tensors results{fitted(result, shape_of(whole)), fitted(log_sum_exp, rows),
                        broadcast_to(scalar_like(whole, 1), rows)};
  const std::vector wanted(first_extra, true);
  const Tensors of_matrices = attention_cotangents(
      *as<Composite>(whole), {matrices, results, {fitted(cotangent, shape_of(whole))}, wanted});
  const Function views = trace_like(operands, [&](const Tensors& all) {
    return part(Node::of(dot_product_attention(all, is_causal, scale)).inputs, 0, first_extra);
  });
  return part(pull_back(views, operands, part(of_matrices, 0, first_extra), wanted), 0,
              first_extra);
}

}  // namespace plait
