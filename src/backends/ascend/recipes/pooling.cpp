#include "ops/nn/pooling.h"

#include "backends/ascend/recipes/recipes.h"

// Pools over one or two axes, within PyTorch's limits, which are CANN's too.

namespace plait::ascend {
namespace {

struct PoolSettings {
  static std::optional<PoolSettings> of(const Node& node) {
    auto [window, fit, includes_padding] = attributes_of<ops::PoolAttributes>(node);
    if (window.size() == 1) window.insert(window.begin(), ops::Slide());
    if (window.size() != 2 || (fit != ops::Fit::Floor && fit != ops::Fit::Ceil) ||
        !is_float(node.inputs[0].dtype())) {
      return std::nullopt;
    }
    PoolSettings settings{fit == ops::Fit::Ceil, includes_padding};
    for (const auto& [taps, stride, dilation, before, after] : window) {
      if (before != after || before < 0 || 2 * before > taps || dilation != 1) return std::nullopt;
      settings.taps.emplace_back(taps);
      settings.strides.emplace_back(stride);
      settings.paddings.emplace_back(before);
    }
    return settings;
  }

  bool rounds_up;
  bool includes_padding;
  Shape taps = {};
  Shape strides = {};
  Shape paddings = {};
  Shape dilations = {1, 1};
};

constexpr int64_t own_divisor = 0;

View as_images(const View& view) {
  return (view.rank() == 3 ? view.with_axis(2) : view).in_format(Format::NCHW);
}

/// CANN's positions within a plane have 32 bits.
void require_small_planes(Writer& writer, const Shape& shape) {
  writer.add([plane = element_count(part(shape, 2, count(shape)))](const Invocation& run) {
    if (run.value(plane) > std::numeric_limits<int32_t>::max())
      throw Declined("a plane is too large");
  });
}

}  // namespace

Results recipes::maxima(Writer& writer, const Node& node, decltype(aclnn::max_pool) operation) {
  const std::optional<PoolSettings> pool = PoolSettings::of(node);
  if (!pool) return std::nullopt;
  require_small_planes(writer, shape_of(node.inputs[0]));
  const View largest = target(writer, node);
  const View positions = writer.temporary(DType::Int32, largest.sizes);
  writer.call(operation, as_images(read(writer, node.inputs[0])), pool->taps, pool->strides,
              pool->paddings, pool->dilations, pool->rounds_up, as_images(largest),
              as_images(positions));
  return Views{largest, convert(writer, positions, DType::Int64)};
}

Results recipes::maxima_gradient(Writer& writer, const Node& node,
                                 decltype(aclnn::max_pool_backward) operation) {
  const std::optional<PoolSettings> pool = PoolSettings::of(node);
  if (!pool) return std::nullopt;
  require_small_planes(writer, shape_of(node.inputs[0]));
  const Views all = read_all(writer, node.inputs);
  const View result = target(writer, node);
  writer.call(operation, as_images(all[2]), as_images(all[0]),
              as_images(convert(writer, all[1], DType::Int32)), pool->taps, pool->strides,
              pool->paddings, pool->dilations, pool->rounds_up, as_images(result));
  return Views{result};
}

Results recipes::averages(Writer& writer, const Node& node, decltype(aclnn::avg_pool) operation) {
  const std::optional<PoolSettings> pool = PoolSettings::of(node);
  if (!pool) return std::nullopt;
  const View result = target(writer, node);
  writer.call(operation, as_images(read(writer, node.inputs[0])), pool->taps, pool->strides,
              pool->paddings, pool->rounds_up, pool->includes_padding, own_divisor,
              writer.cube_math(), as_images(result));
  return Views{result};
}

Results recipes::averages_gradient(Writer& writer, const Node& node,
                                   decltype(aclnn::avg_pool_backward) operation) {
  const std::optional<PoolSettings> pool = PoolSettings::of(node);
  if (!pool) return std::nullopt;
  const Views both = read_all(writer, node.inputs);
  const View result = target(writer, node);
  writer.call(operation, as_images(both[1]), as_images(both[0]), pool->taps, pool->strides,
              pool->paddings, pool->rounds_up, pool->includes_padding, own_divisor,
              writer.cube_math(), as_images(result));
  return Views{result};
}

}  // namespace plait::ascend
