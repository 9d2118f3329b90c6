#include "ops/attention/attention.h"
#include "ops/core/core.h"

namespace plait {

using namespace ops;

namespace {

/// The factors have an element for each pair.
Tensor rotate_pairs(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool interleaved) {
  const int pair_axis = rank_of(x) - (interleaved ? 0 : 1);
  Shape shape = shape_of(cosine);
  shape.insert(shape.begin() + pair_axis, 2);
  const Tensor pairs = reshape(x, shape);
  const Tensor is_first = equal(positions(shape, pair_axis), size_value(0));
  const Tensor turned = flip(pairs, pair_axis) * expand_dims(sine, {pair_axis});
  return reshape(pairs * expand_dims(cosine, {pair_axis}) + where(is_first, -turned, turned),
                 shape_of(x));
}

Tensor rotate_all(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool interleaved) {
  if (!is_float(x.dtype()) || !is_float(cosine.dtype()) || !is_float(sine.dtype()) ||
      rank_of(x) == 0 || !assume_equal(modulo(shape_of(x).back(), 2), 0)) {
    fail<ArgumentError>(
        "rotary_embedding: expected floats and an even number of features: {}, cosine {}, sine {}",
        type_of(x), type_of(cosine), type_of(sine));
  }
  const Shape halves =
      joined(part(shape_of(x), 0, rank_of(x) - 1), {floor_divide(shape_of(x).back(), 2)});
  const auto per_pair = [&](const Tensor& factor) {
    if (rank_of(factor) > count(halves) || !broadcast_shapes(shape_of(factor), halves)) {
      fail<ArgumentError>("rotary_embedding: {} does not broadcast to the pairs of {}",
                          type_of(factor), type_of(x));
    }
    return broadcast_to(cast(factor, arithmetic_type(x.dtype())), halves);
  };
  const auto definition = [&](const Tensors& all) {
    return Tensors{rotate_pairs(all[0], all[1], all[2], interleaved)};
  };
  return cast(composite("rotary_embedding", RotaryAttributes{interleaved},
                        {widen(x), per_pair(cosine), per_pair(sine)}, definition)[0],
              x.dtype());
}

}  // namespace

Tensor rotary_embedding(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool interleaved,
                        const std::optional<Size>& features) {
  if (!features) return rotate_all(x, cosine, sine, interleaved);
  const Expr rotated = features->formula();
  if (rank_of(x) == 0 || !assume_at_least(rotated, 0) ||
      !assume_at_least(shape_of(x).back(), rotated)) {
    fail<ArgumentError>("rotary_embedding: cannot rotate {} features of {}", rotated, type_of(x));
  }
  const Tensors parts = split(x, {rotated, shape_of(x).back() - rotated}, -1);
  return concat({rotate_all(parts[0], cosine, sine, interleaved), parts[1]}, -1);
}

Tensor rotary_angles(const Tensor& positions, const Size& features, double base) {
  if (!is_integer(positions.dtype())) check_floats(positions, "rotary_angles");
  const Expr rotated = features.formula();
  if (!assume_at_least(rotated, 0) || !assume_equal(modulo(rotated, 2), 0)) {
    fail<ArgumentError>("rotary_angles: cannot rotate {} features in pairs", rotated);
  }
  if (!(base > 0)) fail<ArgumentError>("rotary_angles: the base must be positive, not {}", base);
  const DType dtype = positions.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const Tensor pairs = ops::positions({floor_divide(rotated, 2)}, 0);
  const Tensor exponents = cast(pairs * 2, dtype) / cast(size_value(rotated), dtype);
  return expand_dims(cast(positions, dtype), -1) / pow(base, exponents);
}

}  // namespace plait
