#pragma once

#include <map>
#include <tuple>

#include "kernel/index_space.h"
#include "kernel/request.h"

namespace plait::kernel {

/// Writes the code for one element, or one vector of elements, of any tensor in a fused group. The
/// schedule supplies the loops, and the values of the reductions and contractions.
class Evaluator {
 public:
  /// Gives the value at some indices, or nothing to have it computed as usual.
  using Supplier = std::function<std::optional<Value>(const Indices&)>;

  Evaluator(IndexSpace& space, const Request& request);

  Value element(const Tensor& tensor, const Indices& indices);
  /// Computes result number `position` of the group, and stores it.
  void store_result(int position, const Indices& indices);

  void supply(const Tensor& tensor, Supplier supplier);
  /// The same value at whatever indices are asked for.
  void supply(const Tensor& tensor, Value value);

  /// The memory of one of the group's inputs.
  Value pointer(const Tensor& input);

 private:
  Value remember(const Tensor& tensor, const Indices& indices);
  Value compute(const Node& node, const Indices& indices);
  Value remember_where(Value condition, const Tensor& tensor, const Indices& indices);
  Value pick_literal(const Node& node, const Indices& indices);
  Value read_view(const Node& node, const Indices& indices);
  Value read_pieces(const Node& node, const Indices& indices);
  Value look_up(const Node& node, const Indices& indices);

  IndexSpace& space_;
  Builder& builder_;
  const Request& request_;
  TensorMap<int> input_positions_;
  TensorMap<Supplier> suppliers_;
  /// Within one call of element(), by node, indices and condition.
  std::map<std::tuple<const Node*, Indices, int>, Value> computed_;
};

}  // namespace plait::kernel
