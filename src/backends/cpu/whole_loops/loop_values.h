#pragma once

#include "backends/cpu/whole_loops/loop_nest.h"
#include "kernel/evaluator.h"

namespace plait::cpu {

/// A large tensor's memory.
struct Table {
  kernel::Value pointer;
  std::function<Expr(const Indices&)> offset;
};

/// The tensors inside a loop's kernel, and the code of the primitives between them.
class LoopValues {
 public:
  /// `position` is the index variable that runs along the batch.
  LoopValues(const LoopNest& nest, kernel::IndexSpace& space, kernel::Evaluator& evaluator,
             Expr position)
      : nest_(nest), space_(space), evaluator_(evaluator), position_(std::move(position)) {}

  /// The indices of each element that one position has of a small tensor, in row-major order.
  std::vector<Indices> places(const Tensor& tensor) const;
  /// The same for what one round adds to a stack.
  std::vector<Indices> row_places(const Tensor& stack) const;
  /// Runs `body` with lanes if the tensor has the batch axis, and else without.
  void in_lanes_of(const Tensor& tensor, const kernel::IndexSpace::Body& body);
  /// Calls `visit` at each place of a tensor of any size, from inside loops.
  void for_each_place(const Tensor& tensor, const std::function<void(const Indices&)>& visit);

  /// The elements of `source` at the places of `model`, each as wide as those need.
  kernel::Values read(const Tensor& source, const Tensor& model);
  /// `elements` are those at the places of `model`.
  void hold_like(const Tensor& tensor, const Tensor& model, const kernel::Values& elements);
  void hold(const Tensor& tensor, const kernel::Values& elements) {
    hold_like(tensor, tensor, elements);
  }
  void hold(const Tensor& tensor, const Table& table);
  /// Has `parameter` stand for `operand`, however that is held.
  void alias(const Tensor& parameter, const Tensor& operand);

  const Table& table_of(const Tensor& tensor) const { return tables_.at(tensor); }
  kernel::Value load(const Table& table, const Indices& place, DType dtype);
  void store(const Table& table, const Indices& place, kernel::Value value, DType dtype);

  /// Writes the code of a node of `function` that is neither a branch nor a loop.
  void compute(const Node& node, const Function& function);

 private:
  std::vector<Indices> places(const Shape& shape, int batch_axis) const;
  /// Tests whether `indices` name `place`. Gives nothing if they are known not to.
  std::optional<kernel::Value> matches(const Indices& indices, const Indices& place,
                                       int batch_axis);
  kernel::Value element_of(const Node& node, const Indices& place, const Function& function);
  kernel::Value reduce(MapOp op, const Tensor& source, const std::vector<Indices>& terms);
  kernel::Value contract(const Node& node, const Indices& place);
  kernel::Value repeat_active(const Node& node, const Indices& place);
  kernel::Values running(const Node& node);
  void scatter(const Node& node);

  const LoopNest& nest_;
  kernel::IndexSpace& space_;
  kernel::Evaluator& evaluator_;
  const Expr position_;
  TensorMap<Table> tables_;
};

}  // namespace plait::cpu
