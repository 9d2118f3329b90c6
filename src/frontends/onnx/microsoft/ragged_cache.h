#pragma once

#include "frontends/onnx/call.h"

// The key and value caches of GroupQueryAttention, in which each sequence has a length of its own.

namespace plait::onnx {

/// How a cache stores its numbers: as they are, as int8, or two to a byte.
class CacheCoding {
 public:
  /// `bits` is 0 for floats. `scales` has one element, or one for each feature of each head.
  CacheCoding(int64_t bits, const std::optional<Tensor>& scales, const Shape& heads);

  Tensor encode(const Tensor& x) const;
  Tensor decode(const Tensor& stored) const;

 private:
  int64_t bits_;
  Tensor scales_;
};

/// Where one call finds and puts the positions of each sequence.
/// Tensors are int64 [batch, 1, 1, 1].
struct CacheLayout {
  /// The rows of `past` that are in use, then those of `fresh`, and then zeros.
  Tensor extend(const Tensor& past, const Tensor& fresh) const;
  /// What the next call gets of such an extended cache.
  Tensor hand_on(const Tensor& extended) const;

  /// The rows of an extended cache, and how many of them any query may see.
  Expr rows;
  Expr keys;
  /// The position that the first row holds.
  Tensor origin;
  /// The rows in use before the call and after it.
  Tensor kept;
  Tensor used;

  /// A cache that holds only a window drops its oldest rows.
  struct Eviction {
    Expr capacity;
    Tensor dropped;
  };
  std::optional<Eviction> eviction = {};
};

/// The layout of a cache of `capacity` rows that must keep the last `window` positions, as
/// sequences grow from the lengths `before` to `after` by at most `fresh`.
CacheLayout windowed_layout(const Expr& capacity, int64_t window, const Expr& fresh,
                            const Tensor& before, const Tensor& after);

}  // namespace plait::onnx
