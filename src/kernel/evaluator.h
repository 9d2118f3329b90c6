#pragma once

#include <tuple>

#include "kernel/index_space.h"
#include "kernel/request.h"

namespace plait::kernel {

/// Writes the code for one element, or one SIMD vector of elements, of any tensor in a fused group.
/// The schedule supplies the loops, and the values of the reductions and contractions.
class Evaluator {
 public:
  /// Gives the value at some indices, or nothing to have it computed as usual.
  using Supplier = std::function<std::optional<Value>(const Indices&)>;

  Evaluator(IndexSpace& space, const Request& request);

  Value element(const Tensor& tensor, const Indices& indices);
  /// Computes result number `position` of the group, and stores it.
  void store_result(int position, const Indices& indices);

  /// Computes all results that are as large as the first, before it stores any, because one may
  /// take the memory of an input. `indices` are the first's, and the rest may be reshaped.
  void store_results(const Indices& indices);
  void store(int position, const Indices& indices, Value value);

  /// Visits the elements that an element is computed from, starting with itself, as far as maps,
  /// views, Winograd transforms and short reductions lead, and while `visit` gives true.
  void walk(const Tensor& tensor, const Indices& indices,
            const std::function<bool(const Node&, const Indices&)>& visit) const;

  /// Finds what is not negative where an element reads no padding, and of each concatenation only a
  /// piece that is most of it.
  std::vector<Expr> interior_margins(const Tensor& tensor, const Indices& indices) const;

  /// Computes elements of one tensor with their common parts shared, and supplies them from now on.
  void compute_together(const Tensor& tensor, const std::vector<Indices>& places);

  /// A place in one of the group's inputs.
  struct Read {
    Tensor input;
    Expr offset;
  };
  /// Finds the places that an element is computed from, as far as maps and views lead. For the
  /// pieces of a concatenation only the strides are right.
  std::vector<Read> reads(const Tensor& tensor, const Indices& indices) const;

  /// Makes an index variable for the position `given` along indexed axis `number` of a Gather or
  /// Scatter. One out of range is reported, and replaced by 0 so that the kernel can run on safely.
  Expr checked_position(const Node& node, int number, Value given);

  /// Asks the cache for what `reads` finds, or for the places of all results. Prefetches belong in
  /// scalar code.
  void prefetch(const Read& read);
  void prefetch_results(const Indices& indices);

  void supply(const Tensor& tensor, Supplier supplier);
  /// Supplies the same value at whatever indices are asked for.
  void supply(const Tensor& tensor, Value value);
  /// Has a tensor that was supplied be computed again.
  void forget(const Tensor& tensor) { suppliers_.erase(tensor); }

  /// The memory of one of the group's inputs.
  Value pointer(const Tensor& input);

 private:
  Value remember(const Tensor& tensor, const Indices& indices);
  Value compute(const Node& node, const Indices& indices);
  Value remember_where(Value condition, const Tensor& tensor, const Indices& indices);
  Value call_registered(const Map& map, Values operands, DType result);
  Value pick_constant(const Node& node, const Indices& indices);
  Value pick_literal(const Node& node, const Indices& indices);
  Value transformed_line(const Node& node, const Indices& indices);
  Value reduce_short(const Node& node, const Indices& indices);
  Expr offset_in(int buffer, const Indices& indices) const;
  Value read_view(const Node& node, const Indices& indices);
  Value read_pieces(const Node& node, const Indices& indices);
  Value look_up(const Node& node, const Indices& indices);

  IndexSpace& space_;
  Builder& builder_;
  const Request& request_;
  TensorMap<int> input_positions_;
  TensorMap<Supplier> suppliers_;
  /// The values of the current call of element(), by node, result, indices and condition.
  std::map<std::tuple<const Node*, int, Indices, int>, Value> computed_;
};

}  // namespace plait::kernel
