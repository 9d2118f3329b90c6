#pragma once

#include "graph/traversal.h"

namespace plait {

/// Whether a view shows some element of its source more than once.
bool repeats_elements(const Node& view);

/// What can be told about each value from its operands, before its readers are known.
class ValueTraits {
 public:
  explicit ValueTraits(const Nodes& order);

  /// Whether a value is a reduction, or elementwise work on the results of one.
  bool is_per_row(const Tensor& tensor) const { return per_row_.contains(tensor); }
  /// Whether a value takes a few operations and no memory at all.
  bool is_free(const Tensor& tensor) const { return free_size_.contains(tensor); }
  /// Whether a value is much larger than anything that it is computed from, like a[i, k] - b[j, k].
  bool is_expanded(const Tensor& tensor) const { return expanded_.contains(tensor); }

  /// The one large tensor that a few maps lead to this from. Their other operands are expanded.
  std::optional<Tensor> sole_source(const Tensor& tensor) const;

 private:
  struct Lineage {
    Tensor source;
    int size = 0;
  };

  void note_size(const Node& node);
  bool expands(const Node& node) const;
  void note_lineage(const Node& node);

  TensorSet per_row_;
  /// The number of operations that each free value takes.
  TensorMap<int> free_size_;
  TensorSet expanded_;
  TensorMap<Lineage> lineages_;
};

/// Finds the elementwise work that each contraction can finish while its tile is at hand: the
/// longest run of maps and reshapes after it that ends in one value, with no other way out.
///
/// Returns the last value of each run, mapped to the rest of it, the contraction included.
TensorMap<Tensors> find_epilogues(const Nodes& order, const Uses& uses);

}  // namespace plait
