#include "graph/rows.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/layout/inner_axes.h"
#include "passes/passes.h"

// A group norm reshapes [batch, channels, pixels...] to [batch, groups, rest...]. With the channels
// last in memory, a group is a few scattered elements of each pixel, which fill no vector. So its
// sums are taken for each channel first, and its statistics are repeated for each channel.

namespace plait {
namespace {

using namespace ops;

/// Whether `node` reduces all axes of [batch, groups, rest...] but the first two.
bool reduces_groups(const Node& node) {
  if (node.as<Reduce>() == nullptr || is_half(node.types[0].dtype)) return false;
  const Shape& from = shape_of(node.inputs[0]);
  const Shape& to = node.types[0].shape;
  return count(to) > 2 && part(to, 0, 2) == part(from, 0, 2) && element_count(part(to, 2)) == 1;
}

class ChannelUngrouper {
 public:
  ChannelUngrouper(const Function& function, std::vector<Shape> grouped_shapes)
      : grouped_shapes_(std::move(grouped_shapes)),
        inner_axes_(function, independent_of_inputs(function)) {}

  std::optional<Tensors> operator()(const Node& node, const Renaming& renamed) {
    if (as_view(node.result()) != nullptr) {
      find_image(node.result(), renamed);
    } else if (node.as<Map>() != nullptr && !is_map(node.result(), MapOp::Copy)) {
      return map_by_channel(node, renamed);
    } else if (reduces_groups(node) && images_.contains(node.inputs[0])) {
      return Tensors{reduce_by_channel(node, images_.at(node.inputs[0]))};
    }
    return std::nullopt;
  }

 private:
  /// Takes note of a view that groups the inner axis of its source.
  void find_image(const Tensor& view, const Renaming& renamed) {
    const Shape& grouped = shape_of(view);
    const Tensor& source = input_of(view);
    const std::optional<int> axis = inner_axes_.of(source);
    if (axis.value_or(0) == 0 || rank_of(source) < 3 || !contains(grouped_shapes_, grouped)) return;
    const Tensor image = moveaxis(renamed(source), axis.value_or(0), 1);
    const Shape& shape = shape_of(image);
    if (shape[0] != grouped[0] || shape[1] == grouped[1] || modulo(shape[1], grouped[1]) != 0 ||
        element_count(shape) != element_count(grouped)) {
      return;
    }
    Indices at = as_view(view)->indices;
    std::rotate(at.begin() + 1, at.begin() + axis.value_or(0), at.begin() + axis.value_or(0) + 1);
    if (flatten_index(at, shape) == flatten_index(identity_indices(grouped), grouped)) {
      images_.emplace(view, image);
    }
  }

  std::optional<Tensors> map_by_channel(const Node& node, const Renaming& renamed) {
    const auto is_image = [&](const Tensor& operand) { return images_.contains(operand); };
    const auto first = std::ranges::find_if(node.inputs, is_image);
    if (first == node.inputs.end()) return std::nullopt;
    const Shape shape = shape_of(images_.at(*first));
    const Tensors operands = map_each(node.inputs, [&](const Tensor& operand) {
      return is_image(operand) ? reshape(images_.at(operand), shape)
                               : by_channel(renamed(operand), shape);
    });
    const Tensor image = map(*node.as<Map>(), operands, node.types[0].dtype);
    images_.emplace(node.result(), image);
    return Tensors{reshape(image, node.types[0].shape)};
  }

  /// A statistic needs no division but that of its channel.
  static Tensor by_channel(const Tensor& grouped, const Shape& shape) {
    if (element_count(part(shape_before_broadcast({grouped}), 2)) != 1) {
      return reshape(grouped, shape);
    }
    Indices at(rank_of(grouped));
    at[0] = Expr::index(0, shape[0]);
    at[1] = floor_divide(Expr::index(1, shape[1]), floor_divide(shape[1], shape_of(grouped)[1]));
    return reindex(grouped, shape, at);
  }

  static Tensor reduce_by_channel(const Node& node, const Tensor& image) {
    const MapOp op = node.as<Reduce>()->op;
    const Shape& shape = node.types[0].shape;
    const Tensor channels = reduce(op, image, sequence(2, rank_of(image)));
    const Shape grouped{shape[0], shape[1], floor_divide(shape_of(image)[1], shape[1])};
    return reshape(reduce(op, reshape(channels, grouped), {2}), shape);
  }

  const std::vector<Shape> grouped_shapes_;
  const InnerAxes inner_axes_;
  /// For values in a grouped shape, the same elements as [batch, channels, pixels...].
  TensorMap<Tensor> images_;
};

}  // namespace

Function ungroup_channels(const Function& function) {
  std::vector<Shape> shapes;
  for (const Node* node : topological_order(function.outputs)) {
    if (reduces_groups(*node) && !contains(shapes, shape_of(node->inputs[0]))) {
      shapes.push_back(shape_of(node->inputs[0]));
    }
  }
  if (shapes.empty()) return function;
  ChannelUngrouper ungrouper(function, std::move(shapes));
  const Function result = rewrite(function, std::ref(ungrouper));
  return std::ranges::equal(result.outputs, function.outputs, same) ? function : simplify(result);
}

}  // namespace plait
