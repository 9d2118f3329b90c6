#pragma once

#include <map>

#include "graph/node.h"

namespace plait {

/// The order in which each stored value of a fused graph lays out its axes.
///
/// Values are row-major, except around attention. Its result is written in the order that it is
/// read in, which puts the heads side by side again without a copy. A mask that several layers
/// share is written in the order that they read it in. A piece of an in-place concatenation has the
/// strides of the whole, and those of a KV cache follow from its capacity.
class Layouts {
 public:
  /// The capacities of caches get the symbols from `first_symbol` on.
  Layouts(const Function& fused, int first_symbol);

  /// The size of the memory along the axis of a cache. Caches of one length share it.
  const Expr& capacity(const Tensor& cache) const { return capacities_.at(cache); }
  int symbols_added() const { return count(capacities_by_length_); }

  /// The strides count elements.
  Shape strides(const Tensor& stored) const;

 private:
  /// The order of each value that is not row-major, outermost axis first.
  TensorMap<std::vector<int>> orders_;
  TensorMap<Tensor> wholes_;
  TensorMap<Expr> capacities_;
  std::map<Expr, Expr> capacities_by_length_;
};

}  // namespace plait
