#include <cmath>

#include "graph/traversal.h"
#include "graph/winograd_transform.h"
#include "ops/core/core.h"
#include "ops/nn/windows.h"
#include "passes/passes.h"
#include "passes/quantization/codes.h"

// Winograd's minimal filtering, after Lavin and Gray. A tile of m x m outputs of a 3x3 convolution
// takes (m + 2)^2 multiplications for each pair of channels instead of 9 m^2: the tile's inputs and
// the weights are evaluated as polynomials at m + 2 points, multiplied there, and interpolated. The
// sum over channels at each point is a contraction.
//
// The interpolation relies on what lies outside a result's window to cancel, which a NaN, an
// infinity or a fill value does not do. So it is a CheckedWinogradTransform, which has the direct
// form at hand.

namespace plait {
namespace {

using namespace ops;
using Matrix = std::vector<std::vector<double>>;

constexpr int filter_side = 3;

Matrix transposed_matrix(const Matrix& matrix) {
  return map_each(sequence(0, count(matrix[0])), [&](int column) {
    return map_each(matrix, [&](const std::vector<double>& row) { return row[column]; });
  });
}

/// The coefficients of the product of x - root, lowest first.
std::vector<double> polynomial_with_roots(const std::vector<double>& roots, int length) {
  std::vector<double> coefficients(length);
  coefficients[0] = 1;
  for (const double root : roots) {
    for (int n = length - 1; n >= 0; --n) {
      coefficients[n] = (n > 0 ? coefficients[n - 1] : 0) - root * coefficients[n];
    }
  }
  return coefficients;
}

/// Each matrix has a row for each point. The last point is infinity.
struct Transforms {
  explicit Transforms(int tile_side) : side(tile_side), points(side + filter_side - 1) {
    // Beside the textbook's 1 and 2, these give half the error. Their products are exact.
    const std::vector<double> finite = side == 2 ? std::vector<double>{0, 1, -1}
                                                 : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
    for (const double point : finite) {
      std::vector<double> others = finite;
      std::erase(others, point);
      double divisor = 1;
      for (const double other : others) divisor *= point - other;
      input.push_back(polynomial_with_roots(others, points));
      weight.push_back({1 / divisor, point / divisor, point * point / divisor});
      output.push_back(map_each(sequence(0, side), [&](int n) { return std::pow(point, n); }));
    }
    input.push_back(polynomial_with_roots(finite, points));
    weight.push_back({0, 0, 1});
    output.emplace_back(side).back() = 1;
  }

  int side;
  int points;
  Matrix input;
  Matrix weight;
  Matrix output;
};

Tensor transform_both_ways(const Matrix& matrix, const Tensor& x, int first_axis) {
  return WinogradTransform{first_axis + 1, matrix}(WinogradTransform{first_axis, matrix}(x));
}

/// One convolution, in tiles.
class Tiling {
 public:
  Tiling(const Node& node, Window window, int side)
      : transforms_(side), window_(std::move(window)), output_(shape_of(node.inputs[2])) {
    for (const Expr& size : spatial_shape(node.inputs[2]))
      tiles_.push_back(ceil_divide(size, side));
  }

  Tensor output(const Tensor& x, const Tensor& weight) const {
    const Tensor weights =
        transform_both_ways(transforms_.weight, permute(weight, {2, 3, 1, 0}), 0);
    const Tensor products =
        contract(expand_dims(input_at_points(x), {5}), expand_dims(weights, {0, 1, 2}));
    const Tensor tiles = output_transform(x, weight)(squeeze(products, {5}));
    const Indices at = identity_indices(output_);
    const int side = transforms_.side;
    return reindex(tiles, output_,
                   {at[0], floor_divide(at[2], side), floor_divide(at[3], side),
                    modulo(at[2], side), modulo(at[3], side), at[1]});
  }

  /// The transpose of `output` as a function of the weight.
  Tensor weight(const Tensor& x, const Tensor& y) const {
    const auto by_point = [&](const Tensor& values) {
      const Shape& shape = shape_of(values);
      const Shape rows = joined({element_count(part(shape, 0, 3))}, part(shape, 3, 6));
      return permute(reshape(values, rows), {1, 2, 0, 3});
    };
    const Tensor products = contract(
        swapaxes(by_point(input_at_points(x)), 2, 3),
        by_point(transform_both_ways(transforms_.output, tiles_of(y, output_window()), 3)));
    return permute(weight_transform(x, y)(products), {3, 2, 0, 1});
  }

 private:
  /// Gives [batch, tiles down, tiles across, rows, columns, outputs].
  CheckedWinogradTransform output_transform(const Tensor& x, const Tensor& weight) const {
    const int side = transforms_.side;
    const Shape shape{output_[0], tiles_[0],   tiles_[1],   side,          side,
                      output_[1], filter_side, filter_side, shape_of(x)[1]};
    const Indices at = identity_indices(shape);
    const Expr row = at[1] * side + at[3];
    const Expr column = at[2] * side + at[4];
    const Expr margin = minimum(output_[2] - 1 - row, output_[3] - 1 - column);
    const bool overhangs = tiles_[0] * side != output_[2] || tiles_[1] * side != output_[3];
    return {{4, transposed_matrix(transforms_.output)},
            overhangs ? margin : 0,
            reindex(padded_channels_last(x, input_window(), tiles_), shape,
                    {at[0], row + at[6], column + at[7], at[8]}),
            reindex(weight, shape, {at[5], at[8], at[6], at[7]})};
  }

  /// Gives [rows, columns, inputs, outputs].
  CheckedWinogradTransform weight_transform(const Tensor& x, const Tensor& y) const {
    const Shape shape{filter_side, filter_side, shape_of(x)[1], output_[1],
                      output_[0],  output_[2],  output_[3]};
    const Indices at = identity_indices(shape);
    return {{1, transposed_matrix(transforms_.weight)},
            0,
            reindex(padded_channels_last(x, input_window(), tiles_), shape,
                    {at[4], at[5] + at[0], at[6] + at[1], at[2]}),
            reindex(padded_channels_last(y, output_window(), tiles_), shape,
                    {at[4], at[5], at[6], at[3]})};
  }

  Window input_window() const {
    return map_each(window_, [&](const Slide& slide) {
      return Slide{.taps = transforms_.points, .stride = transforms_.side, .before = slide.before};
    });
  }

  Window output_window() const {
    const Slide slide{.taps = transforms_.side, .stride = transforms_.side};
    return {slide, slide};
  }

  /// [batch, tiles down, tiles across, rows, columns, channels]
  Tensor tiles_of(const Tensor& x, const Window& window) const {
    const Shape shape =
        joined(joined({output_[0]}, tiles_), joined(taps_of(window), {shape_of(x)[1]}));
    const Indices at = identity_indices(shape);
    const Indices position = padded_position(window, part(at, 1, 3), part(at, 3, 5));
    return reindex(padded_channels_last(x, window, tiles_), shape,
                   {at[0], position[0], position[1], at[5]});
  }

  Tensor input_at_points(const Tensor& x) const {
    return transform_both_ways(transforms_.input, tiles_of(x, input_window()), 3);
  }

  Transforms transforms_;
  Window window_;
  Shape output_;
  Shape tiles_;
};

/// The side of the cheapest tile, or 1 to convolve directly. Costs count multiply-adds.
int choose_tile_side(const Node& node, bool has_fixed_weights) {
  // What it takes to transform one value, with its trips to the cache, and to fetch one weight.
  constexpr double transform_cost = 20;
  constexpr double fetch_cost = 13;
  // Sizes that are still open are taken for those of one photograph, or of a training batch.
  const int64_t batch = has_fixed_weights ? 1 : 32;
  constexpr int64_t image_side = 224;
  const Shape& output = shape_of(node.inputs[2]);
  const auto inputs = static_cast<double>(shape_of(node.inputs[1])[1].offset());
  const auto outputs = static_cast<double>(output[1].offset());
  const auto cost = [&](int side) {
    const double tiles = estimate(output[0], batch) *
                         std::ceil(estimate(output[2], image_side) / side) *
                         std::ceil(estimate(output[3], image_side) / side);
    const double products = inputs * outputs * std::max(tiles, fetch_cost);
    if (side == 1) return filter_side * filter_side * products;
    const double values =
        tiles * (inputs + outputs) + (has_fixed_weights ? 0 : 2 * inputs * outputs);
    return std::pow(side + filter_side - 1, 2) * (products + transform_cost * values);
  };
  // The larger error and the larger weights must be worth it.
  constexpr double worthwhile = 0.85;
  int best = 1;
  for (const int side : {2, 4}) {
    if (cost(side) < worthwhile * cost(best)) best = side;
  }
  return best;
}

bool suits_winograd(const Node& node, const Geometry& geometry) {
  const auto is_plain = [](const Slide& slide) {
    return slide.taps == filter_side && slide.stride == 1 && slide.dilation == 1;
  };
  return node.types[0].dtype == DType::Float32 && geometry.groups == 1 &&
         geometry.window.size() == 2 && std::ranges::all_of(geometry.window, is_plain) &&
         is_static(shape_of(node.inputs[1])) && shape_of(node.inputs[2])[1].constant() &&
         !(has_byte_codes(node.inputs[0]) && has_byte_codes(node.inputs[1]));
}

}  // namespace

Function use_winograd(const Function& function) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        const bool gives_output = as_composite(node.result(), convolution_name) != nullptr;
        if (!gives_output && as_composite(node.result(), convolution_weight_name) == nullptr) {
          return std::nullopt;
        }
        const auto& geometry = attributes_of<Geometry>(node);
        if (!suits_winograd(node, geometry)) return std::nullopt;
        const int side = choose_tile_side(node, gives_output && fixed.contains(node.inputs[1]));
        if (side == 1) return std::nullopt;
        const Tiling tiling(node, geometry.window, side);
        const Tensors operands = renamed(node.inputs);
        return Tensors{gives_output ? tiling.output(operands[0], operands[1])
                                    : tiling.weight(operands[0], operands[2])};
      });
}

}  // namespace plait
