#include "frontends/onnx/heads.h"

#include <cmath>

#include "base/text.h"
#include "graph/assumptions.h"
#include "ops/core/views.h"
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

Tensor repeat_heads(const Tensor& x, const Expr& query_heads) {
  Shape shape = shape_of(x);
  const int64_t heads = specialize(shape[1]);
  if (heads == 0 || specialize(query_heads) % heads != 0) {
    fail<ArgumentError>("{} query heads do not divide among {} key heads", query_heads, heads);
  }
  shape[1] = query_heads;
  Indices indices = identity_indices(shape);
  indices[1] = floor_divide(indices[1], specialize(query_heads) / heads);
  return reindex(x, shape, indices);
}

double score_scale(const Tensor& query, std::optional<double> given) {
  return given ? *given : 1 / std::sqrt(specialize(shape_of(query)[3]));
}

Tensor rotate_heads(const Tensor& x, const Tensor& cosine, const Tensor& sine, const Expr& rotated,
                    bool interleaved) {
  if (!assume_at_least(rotated, 0) || !assume_at_least(shape_of(x)[3], rotated)) {
    fail<ArgumentError>("cannot rotate {} features of the heads {}", rotated, type_of(x));
  }
  const Tensors parts = split(x, {rotated, shape_of(x)[3] - rotated}, 3);
  const Tensor turned =
      rotary_embedding(parts[0], expand_dims(cosine, -3), expand_dims(sine, -3), interleaved);
  return concat({turned, parts[1]}, 3);
}

}  // namespace plait::onnx
