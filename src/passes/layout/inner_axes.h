#pragma once

#include "graph/node.h"

namespace plait {

/// For the values that come from contractions: the axis that steps along their columns, and so is
/// best kept last in memory.
class InnerAxes {
 public:
  /// `fixed` are the values that depend on no input.
  InnerAxes(const Function& function, const TensorSet& fixed);

  std::optional<int> of(const Tensor& tensor) const;

 private:
  std::optional<int> find(const Node& node) const;
  std::optional<int> mover(const Node& node, const Indices& indices) const;

  TensorMap<int> axes_;
};

/// Whether `x` is a view that repeats its source along some axis.
bool is_broadcast(const Tensor& x);

/// Moves the work on groups of channels, as in a group norm, to the shape that has all channels on
/// one axis, if that is the inner one.
Function ungroup_channels(const Function& function);

}  // namespace plait
