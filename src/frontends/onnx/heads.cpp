#include "frontends/onnx/heads.h"

#include "base/text.h"
#include "graph/assumptions.h"
#include "ops/core/core.h"
#include "plait/attention.h"

namespace plait::onnx {

Tensor split_heads(const Tensor& x, std::optional<int64_t> heads) {
  if (rank_of(x) == 4) return x;
  if (rank_of(x) != 3 || !heads || *heads < 1) {
    fail<ArgumentError>("{} must have rank 4, or rank 3 and a number of heads", type_of(x));
  }
  const Shape& shape = shape_of(x);
  if (!assume_equal(modulo(shape[2], *heads), 0)) {
    fail<ArgumentError>("{} does not divide into {} heads", type_of(x), *heads);
  }
  return swapaxes(reshape(x, {shape[0], shape[1], *heads, floor_divide(shape[2], *heads)}), 1, 2);
}

Tensor join_heads(const Tensor& x) {
  const Shape& shape = shape_of(x);
  return reshape(swapaxes(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

Tensor rotate_heads(const Tensor& x, const Tensor& cosine, const Tensor& sine, const Expr& rotated,
                    bool interleaved) {
  return rotary_embedding(x, expand_dims(cosine, -3), expand_dims(sine, -3), interleaved, rotated);
}

}  // namespace plait::onnx
