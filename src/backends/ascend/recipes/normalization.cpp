#include "ops/nn/normalization.h"

#include "backends/ascend/recipes/recipes.h"
#include "ops/core/core.h"

// Softmax and the norms. A norm's scale and bias are nodes of their own.

namespace plait::ascend {
namespace {

/// The operand of a norm as [outer, channels, inner], with statistics for each channel.
struct Channels {
  static std::optional<Channels> of(const Node& node) {
    const auto& norm = attributes_of<ops::NormAttributes>(node);
    const Shape& shape = shape_of(node.inputs[0]);
    const std::vector<int> reduced = ops::normalize_axes(norm.axes, count(shape), "norm");
    std::vector<int> kept = sequence(0, count(shape));
    std::erase_if(kept, [&](int axis) { return contains(reduced, axis); });
    const int first = kept.empty() ? 0 : kept[0];
    const int end = first + count(kept);
    if (kept != sequence(first, end) || is_half(node.inputs[0].dtype())) return std::nullopt;
    return Channels{{element_count(part(shape, 0, first)), element_count(part(shape, first, end)),
                     element_count(part(shape, end, count(shape)))},
                    norm.epsilon};
  }

  View whole(Writer& writer, const View& x) const {
    return reshaped(writer, x, shape).in_format(Format::NCL);
  }
  View line(Writer& writer, const View& x) const { return reshaped(writer, x, {shape[1]}); }

  Shape shape;
  double epsilon;
};

}  // namespace

Results recipes::softmax(Writer& writer, const Node& node, decltype(aclnn::softmax) operation) {
  return produce(writer, node, operation, read(writer, node.inputs[0]), axis_of(node));
}

Results recipes::softmax_gradient(Writer& writer, const Node& node,
                                  decltype(aclnn::softmax_backward) operation) {
  const Views both = read_all(writer, node.inputs);
  return produce(writer, node, operation, both[1], both[0], axis_of(node));
}

Results recipes::standard_rows(Writer& writer, const Node& node,
                               decltype(aclnn::layer_norm) operation) {
  const std::optional<Channels> channels = Channels::of(node);
  if (!channels || channels->shape[0] != 1) return std::nullopt;
  const Shape rows = part(channels->shape, 1, 3);
  Views results = targets(writer, node);
  writer.call(operation, reshaped(writer, read(writer, node.inputs[0]), rows), Shape{rows[1]},
              Absent(), Absent(), channels->epsilon, results[0].relabelled(rows),
              results[1].relabelled({rows[0], 1}), results[2].relabelled({rows[0], 1}));
  return results;
}

Results recipes::standard_channels(Writer& writer, const Node& node,
                                   decltype(aclnn::batch_norm) operation) {
  const std::optional<Channels> channels = Channels::of(node);
  if (!channels) return std::nullopt;
  Views results = targets(writer, node);
  const View means = channels->line(writer, results[1]);
  const View ones = like(writer, means, 1);
  const View zeros = like(writer, means, 0);
  writer.call(operation, channels->whole(writer, read(writer, node.inputs[0])), ones, zeros,
              fresh_copy(writer, zeros), fresh_copy(writer, ones), /*is_training=*/true,
              /*momentum=*/0.1, channels->epsilon, channels->whole(writer, results[0]), means,
              channels->line(writer, results[2]));
  return results;
}

/// Batch norm's gradient serves layer norm too, whose rows are the channels of one sample.
Results recipes::standard_gradient(Writer& writer, const Node& node,
                                   decltype(aclnn::batch_norm_backward) operation) {
  const std::optional<Channels> channels = Channels::of(node);
  if (!channels) return std::nullopt;
  const Views all = read_all(writer, node.inputs);
  const View result = target(writer, node);
  const View means = channels->line(writer, all[1]);
  const View ones = like(writer, means, 1);
  writer.call(operation, channels->whole(writer, all[3]), channels->whole(writer, all[0]), ones,
              like(writer, means, 0), ones, means, channels->line(writer, all[2]),
              /*is_training=*/true, channels->epsilon, aclnn::OutputMask{true, false, false},
              channels->whole(writer, result), writer.temporary(means.dtype, means.sizes),
              writer.temporary(means.dtype, means.sizes));
  return Views{result};
}

}  // namespace plait::ascend
