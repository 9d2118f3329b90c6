#include "frontends/onnx/microsoft/ragged_cache.h"

#include "frontends/onnx/input_checks.h"
#include "ops/core/core.h"

namespace plait::onnx {

using namespace ops;

CacheCoding::CacheCoding(int64_t bits, const std::optional<Tensor>& scales, const Shape& heads)
    : bits_(bits) {
  if (bits == 0) return;
  if (bits != 4 && bits != 8) fail<FormatError>("a cache cannot have {} bits", bits);
  if (!scales) throw FormatError("a quantized cache needs its scales");
  const Tensor each = broadcast_to(flatten(computed_floats(*scales)), {heads[1] * heads[3]});
  scales_ = reshape(each, {heads[1], 1, heads[3]});
}

Tensor CacheCoding::encode(const Tensor& x) const {
  if (bits_ == 0) return x;
  const Tensor steps = round(computed_floats(x) / scales_);
  if (bits_ == 8) return cast(clip(steps, -128, 127), DType::Int8);
  const Shape& shape = shape_of(x);
  const Tensor nibbles = cast(clip(steps, -8, 7) + 8, DType::UInt8);
  const Tensors pairs =
      unstack(reshape(nibbles, {shape[0], shape[1], shape[2], floor_divide(shape[3], 2), 2}), 4);
  return pairs[0] | (pairs[1] << 4);
}

Tensor CacheCoding::decode(const Tensor& stored) const {
  if (bits_ == 0) return computed_floats(stored);
  if (bits_ == 8) return cast(stored, DType::Float32) * scales_;
  const Tensor nibbles = flatten(stack({stored & 15, stored >> 4}, 4), 3, 4);
  return (cast(nibbles, DType::Float32) - 8) * scales_;
}

Tensor CacheLayout::extend(const Tensor& past, const Tensor& fresh) const {
  // Clearing the rest keeps whatever a buffer held, NaN included, out of the products.
  const Tensor zero = zeros({}, past.dtype());
  const Tensor grown = pad_axis(past, 2, 0, rows - shape_of(past)[2], zero);
  const Tensor cleared = where(positions({rows, 1}, 0) < kept, grown, zero);
  const Shape& shape = shape_of(fresh);
  Indices at = identity_indices(shape);
  at[2] = 0;
  const Tensor places = broadcast_to(kept + positions({shape[2], 1}, 0), shape);
  return Selection{shape, at, {2}, {places}}.write(cleared, fresh);
}

Tensor CacheLayout::hand_on(const Tensor& extended) const {
  if (!eviction) return extended;
  const Tensor sources = eviction->dropped + positions({eviction->capacity, 1}, 0);
  const Tensor is_used = sources < used;
  return where(is_used, take_along_axis(extended, where(is_used, sources, 0), 2), 0);
}

CacheLayout windowed_layout(const Expr& capacity, int64_t window, const Expr& fresh,
                            const Tensor& before, const Tensor& after) {
  if (window < 1 || !assume_at_least(capacity, window)) {
    fail<ArgumentError>("a cache of {} rows cannot hold a window of {}", capacity, window);
  }
  // Whenever the cache overflows, it drops as many rows as the window can spare.
  const Tensor spare = size_value(capacity - window + 1);
  const auto evicted = [&](const Tensor& length) {
    return floor_divide(maximum(length - size_value(capacity), 0) + spare - 1, spare) * spare;
  };
  const Tensor origin = evicted(before);
  const Expr rows = capacity + fresh;
  return {rows,           rows,
          origin,         before - origin,
          after - origin, CacheLayout::Eviction{capacity, evicted(after) - origin}};
}

}  // namespace plait::onnx
