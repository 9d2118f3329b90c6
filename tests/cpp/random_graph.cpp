#include "random_graph.h"

#include <random>

#include "graph/assumptions.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"
#include "plait/activations.h"
#include "plait/convolution.h"
#include "plait/sorting.h"

// Two right implementations may round a sum differently, and a comparison or a cast would turn that
// into a large difference. So each value knows whether it is exact, and only exact ones meet those.

namespace plait::testing {
namespace {

using namespace ops;

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int chances) { return below(chances) == 0; }
  template <class Item>
  Item pick(const std::vector<Item>& items) {
    return items[below(count(items))];
  }

  DType any_type() { return static_cast<DType>(below(static_cast<int>(DType::Float64) + 1)); }
  int64_t size() { return pick<int64_t>({1, 2, 3, 4, 8, 16, 17, 35}); }

 private:
  std::mt19937_64 random_;
};

struct Value {
  Tensor tensor;
  bool is_exact = true;
};

class GraphGenerator {
 public:
  GraphGenerator(uint64_t seed, const Tensors& inputs)
      : dice_(seed), values_(map_each(inputs, [](const Tensor& x) { return Value{x}; })) {}

  Tensors build() {
    for (int steps = 3 + dice_.below(12); steps > 0; --steps) {
      const Value next = step(dice_.one_in(4) ? dice_.pick(values_) : values_.back());
      if (is_small(shape_of(next.tensor))) values_.push_back(next);
    }
    Tensors outputs{values_.back().tensor};
    while (dice_.one_in(3)) outputs.push_back(dice_.pick(values_).tensor);
    return outputs;
  }

  /// Takes a matrix as an image, and gives it enough channels for Winograd's form.
  Tensor build_network(const Tensor& matrix) {
    const Tensor pixels = expand_dims(tamed({matrix}), {0, 1});
    Tensor x = tanh(pixels + weights({dice_.pick<int64_t>({32, 35}), 1, 1}, DType::Float32));
    for (int layers = 2 + dice_.below(3); layers > 0; --layers) x = tanh(image_layer(x));
    return x;
  }

 private:
  /// A window without padding takes a guard, after which the algebra cannot prove sizes positive.
  Tensor image_layer(Tensor x) {
    for (const int axis : {2, 3}) {
      if (!assume_at_least(shape_of(x)[axis], 3)) x = pad_axis(x, axis, 1, 2, scalar_like(x, 0));
    }
    const Expr channels = shape_of(x)[1];
    const auto filters = [&](int64_t side) {
      return weights({channels, channels, side, side}, DType::Float32) * 0.05;
    };
    const Padding padding{{dice_.pick<int64_t>({0, 0, 1})}};
    const PerAxis two{2};
    switch (dice_.below(8)) {
      case 0: return max_pool2d(x, {2}, {.stride = two, .ceil_mode = dice_.one_in(2)});
      case 1: return avg_pool2d(x, {3}, {.stride = two, .padding = padding});
      case 2: return conv2d(x, filters(3), {}, {.stride = two, .padding = padding});
      case 3:
      case 4:
        return conv_transpose2d(x, filters(2 + dice_.below(2)), {},
                                {.stride = {1 + dice_.below(2)}, .padding = padding});
      default: return conv2d(x, filters(3), {}, {.padding = padding});
    }
  }

  static bool is_small(const Shape& shape) {
    return count(shape) <= 5 && evaluate(element_count(shape), Sizes{19, 19}) < 60'000;
  }

  Value step(const Value& x) {
    if (rank_of(x.tensor) == 0) return {expand_dims(x.tensor, {0}), x.is_exact};
    switch (dice_.below(9)) {
      case 0:
      case 1: return {rearrange(x.tensor), x.is_exact};
      case 2: return combine(x);
      case 3: return x.is_exact ? Value{transform_exactly(x.tensor)} : combine(x);
      case 4: return reduce_somehow(x);
      case 5: return {activate(tamed(x)), false};
      case 6: return multiply(x);
      case 7:
        if (!x.is_exact || !dice_.one_in(4)) return scatter_somehow(x);
        return {argsort(x.tensor, axis_of(x.tensor), dice_.one_in(2))};
      default:
        return dice_.one_in(2) ? Value{attend(tamed(x)), false}
                               : Value{look_up(x.tensor), x.is_exact};
    }
  }

  int axis_of(const Tensor& x) { return dice_.below(rank_of(x)); }

  /// As a float32 between -1 and 1, so that errors do not grow from step to step.
  static Tensor tamed(const Value& x) { return tanh(cast(x.tensor, DType::Float32) * 0.25); }

  /// Symbolic axes become 1, to be broadcast.
  Tensor weights(const Shape& shape, DType dtype) {
    const Shape fixed =
        map_each(shape, [](const Expr& size) { return Expr(size.constant().value_or(1)); });
    return constant(random_array({dtype, fixed}, {}, false, dice_.below(1000)),
                    /*is_releasable=*/true);
  }

  Tensor rearrange(const Tensor& x) {
    const int axis = axis_of(x);
    Shape shape = shape_of(x);
    Shape counts(shape.size());
    switch (dice_.below(9)) {
      case 0: return swapaxes(x, axis, axis_of(x));
      case 1: return flip(x, axis);
      case 2: {
        const Expr start = dice_.pick<int64_t>({0, 1, -2, 5});
        const Expr stop = dice_.pick<int64_t>({-1, 3, 100, -100});
        return slice(x, axis, start, stop, dice_.pick<int64_t>({1, 1, 2, -1}));
      }
      case 3:
        return reshape(
            x, joined(part(shape, 0, axis), {element_count(part(shape, axis, count(shape)))}));
      case 4: std::ranges::reverse(shape); return reshape(x, shape);
      case 5: return concat({x, slice(x, axis, 1, 3, 1), flip(x, -1)}, axis);
      case 6: counts[axis] = 1 + dice_.below(3); return pad(x, counts, counts, scalar_like(x, 1));
      case 7:
        counts.assign(shape.size(), 1);
        counts[axis] = 2;
        return tile(x, counts);
      default:
        shape.insert(shape.begin() + axis, 3);
        return broadcast_to(expand_dims(x, {axis}), shape);
    }
  }

  /// Something that broadcasts against `x`, of the same element type.
  Value partner(const Value& x) {
    const Shape& shape = shape_of(x.tensor);
    for (const Value& other : values_) {
      if (type_of(other.tensor) == type_of(x.tensor) && dice_.one_in(2)) return other;
    }
    if (dice_.one_in(3)) return {cast(positions(shape, axis_of(x.tensor)), x.tensor.dtype())};
    if (dice_.one_in(2)) {
      return {max_over(x.tensor, {axis_of(x.tensor)}), x.is_exact && !is_float(x.tensor.dtype())};
    }
    return {weights(part(shape, dice_.below(count(shape) + 1), count(shape)), x.tensor.dtype())};
  }

  Value combine(const Value& x) {
    using enum MapOp;
    const Value y = partner(x);
    if (!x.is_exact || !y.is_exact) {
      return {elementwise(dice_.pick<MapOp>({Add, Subtract, Multiply, Maximum, Minimum}),
                          {smooth(x), smooth(y)}),
              false};
    }
    std::vector<MapOp> ops{Add, Subtract, Multiply,  Divide,     Remainder, Maximum, Minimum,  And,
                           Or,  Xor,      ShiftLeft, ShiftRight, Equal,     Less,    LessEqual};
    std::erase_if(ops, [&](MapOp op) { return !accepts(op, x.tensor.dtype()); });
    const Tensor result = elementwise(dice_.pick(ops), {x.tensor, y.tensor});
    return {result.dtype() == DType::Bool && dice_.one_in(2) ? where(result, x.tensor, y.tensor)
                                                             : result};
  }

  /// An exact value may be of any size, or infinite.
  static Tensor smooth(const Value& x) {
    return x.is_exact || x.tensor.dtype() != DType::Float32 ? tamed(x) : x.tensor;
  }

  Tensor transform_exactly(const Tensor& x) {
    using enum MapOp;
    const MapOp op = dice_.pick<MapOp>({Cast, Cast, Negate, Abs, Not, Floor, Ceil, Round, Sqrt});
    return op != Cast && accepts(op, x.dtype()) ? elementwise(op, {x}) : cast(x, dice_.any_type());
  }

  Tensor activate(const Tensor& x) {
    switch (dice_.below(8)) {
      case 0: return gelu(x);
      case 1: return sigmoid(x * 4);
      case 2: return log(x + 2);
      case 3: return softplus(x) + elementwise(MapOp::Sin, {x});
      case 4: return softmax(x * 3, axis_of(x));
      case 5: return log_softmax(x, axis_of(x));
      case 6: return rms_normalize(x, {axis_of(x)}, 0.1).value;
      default: return standardize(x, {axis_of(x)}, 0.1).value;
    }
  }

  Value reduce_somehow(const Value& x) {
    const int axis = axis_of(x.tensor);
    Sizes axes{axis};
    if (const int other = axis_of(x.tensor); other != axis && dice_.one_in(2)) {
      axes.push_back(other);
    }
    const bool is_whole = is_integer(x.tensor.dtype());
    const Tensor summable = is_whole ? x.tensor : tamed(x);
    switch (dice_.below(5)) {
      case 0: return {sum_over(summable, axes), is_whole};
      case 1: return {squeeze(mean_over(summable, axes), axes), is_whole};
      case 2: return {cumulative_sum(summable, axis, summable.dtype()), is_whole};
      case 3:
        return {is_whole ? min_over(summable, axes) : tanh(min_over(summable, axes)), is_whole};
      default: break;
    }
    if (!x.is_exact) return {prod_over(summable, axes), false};
    return {argmax_over(with_extra_element(x.tensor, axis), axis)};
  }

  /// For operators that refuse an empty axis.
  static Tensor with_extra_element(const Tensor& x, int axis) {
    Shape after(rank_of(x));
    after[axis] = 1;
    return pad(x, Shape(rank_of(x)), after, scalar_like(x, 0));
  }

  Tensor look_up(const Tensor& x) {
    const int axis = axis_of(x);
    const Tensor table = with_extra_element(x, axis);
    const Tensor size = size_value(shape_of(table)[axis]);
    const bool is_along_axis = dice_.one_in(2);
    const Tensor noise = is_along_axis
                             ? broadcast_to(weights(shape_of(x), DType::Int64), shape_of(x))
                             : weights({dice_.size()}, DType::Int64);
    const Tensor where = elementwise(MapOp::Remainder, {noise, size});
    return is_along_axis ? gather_elements(table, where, axis) : take(table, where, axis);
  }

  /// Writes `x` into a base that is one element longer on some axis: at looked-up positions, or
  /// through an index map that may land on an element twice or miss the base.
  Value scatter_somehow(const Value& x) {
    using enum MapOp;
    const bool is_whole = is_integer(x.tensor.dtype());
    std::optional<MapOp> op;
    if (dice_.one_in(2)) op = dice_.pick<MapOp>({Add, Add, Multiply, Maximum, Minimum});
    const Tensor updates = op && !is_whole ? tamed(x) : x.tensor;
    const Shape& shape = shape_of(updates);
    const int axis = axis_of(updates);
    const Tensor base = with_extra_element(flip(updates, axis), axis);
    const Expr& size = shape_of(base)[axis];
    Scatter where{op, identity_indices(shape), {}};
    Expr& position = where.indices[axis];
    Tensors places;
    if (dice_.one_in(2)) {
      Shape varying(shape.size(), 1);
      varying[axis] = shape[axis];
      const Tensor noise = weights(dice_.one_in(2) ? varying : shape, DType::Int64);
      places = {broadcast_to(elementwise(Remainder, {noise, size_value(size)}), shape)};
      where.axes = {axis};
      position = 0;
    } else {
      const Expr other = where.indices[axis_of(updates)];
      position = dice_.pick<Expr>({position + 1, size - 1 - position, floor_divide(position, 2),
                                   position * 2 - 1, position + other - 2});
      where.conditions = {position, size - 1 - position};
    }
    return {scatter_into(base, updates, where, places), x.is_exact && (is_whole || !op)};
  }

  Value multiply(const Value& x) {
    const bool is_whole = is_integer(x.tensor.dtype());
    const Tensor left = is_whole ? x.tensor : tamed(x);
    const Expr& depth = shape_of(left).back();
    if (!depth.constant() || dice_.one_in(3)) {
      const Tensor rows = rank_of(left) == 1 ? expand_dims(left, {0}) : left;
      return {matmul(rows, swapaxes(rows, -1, -2)), is_whole};
    }
    const auto project = [&](int64_t width) {
      const Tensor matrix = dice_.one_in(2) ? weights({depth, width}, left.dtype())
                                            : swapaxes(weights({width, depth}, left.dtype()), 0, 1);
      const Tensor product = matmul(left, matrix);
      return dice_.one_in(2) ? product + weights({width}, left.dtype()) : product;
    };
    const Tensor first = project(dice_.size());
    return {dice_.one_in(2) ? concat({first, project(dice_.size())}, -1) : first, is_whole};
  }

  Tensor attend(const Tensor& x) {
    const Tensor query = rank_of(x) == 1 ? expand_dims(x, {0}) : x;
    const Tensor key = dice_.one_in(2) ? query : slice(query, -2, 1, 1000, 1);
    Tensor scores = matmul(query, swapaxes(key, -1, -2)) * 0.5;
    const Shape square = part(shape_of(scores), rank_of(scores) - 2, rank_of(scores));
    Tensor value = flip(key, -1);
    if (dice_.one_in(2)) {
      const Tensor hidden = scalar_like(x, -std::numeric_limits<double>::infinity());
      // When each row sees its own key, hidden values may be skipped, and a NaN among them too.
      const bool sees_itself = dice_.one_in(2);
      if (sees_itself) value = where(isnan(value), scalar_like(x, 0), value);
      const MapOp test = sees_itself ? MapOp::LessEqual : MapOp::Less;
      scores =
          where(elementwise(test, {positions(square, 1), positions(square, 0)}), scores, hidden);
    }
    Tensor shares = softmax(scores, -1);
    if (dice_.one_in(2)) shares = where(isnan(shares), scalar_like(x, 0), shares);
    return matmul(shares, value);
  }

  Dice dice_;
  std::vector<Value> values_;
};

}  // namespace

std::vector<TensorType> random_input_types(uint64_t seed) {
  Dice dice(~seed);
  const std::vector<Expr> symbols{Expr::symbol(0, "m"), Expr::symbol(1, "n")};
  Shape shape{dice.size(), dice.one_in(2) ? symbols[1] : dice.size()};
  shape.insert(shape.begin() + dice.below(3), symbols[0]);
  return {{DType::Float32, {symbols[1], symbols[0]}},
          {dice.one_in(2) ? DType::Float32 : dice.any_type(), shape}};
}

Tensors build_random_graph(uint64_t seed, const Tensors& inputs) {
  GraphGenerator generator(seed, inputs);
  return has_images(seed) ? Tensors{generator.build_network(inputs[0])} : generator.build();
}

bool has_images(uint64_t seed) { return seed % 41 == 40; }

Array random_array(const TensorType& type, const Sizes& symbols, bool with_nan, uint64_t seed) {
  Dice dice(seed);
  Array array = Array::uninitialized(type.dtype, evaluate(type.shape, symbols));
  for (int64_t n = 0; n < array.size(); ++n) {
    Scalar value = Scalar::from_integer(dice.below(19) - 9, type.dtype);
    if (is_float(type.dtype)) {
      const double number =
          with_nan && dice.one_in(40) ? std::nan("") : (dice.below(81) - 40) / 20.0;
      value = Scalar::from_real(number, type.dtype);
    } else if (dice.one_in(8)) {
      value = dice.one_in(2) ? Scalar::lowest(type.dtype) : Scalar::highest(type.dtype);
    }
    value.store(array.data(), n);
  }
  return array;
}

}  // namespace plait::testing
