#pragma once

#include <functional>
#include <optional>

#include "graph/node.h"

// These functions walk over graphs. None of them recurses.

namespace plait {

using Nodes = std::vector<const Node*>;

/// The nodes that `outputs` depend on, each after its inputs. The walk does not enter a tensor for
/// which `stop` is true.
Nodes topological_order(const Tensors& outputs,
                        const std::function<bool(const Tensor&)>& stop = nullptr);

/// Knows the nodes that read each tensor of a function.
class Uses {
 public:
  explicit Uses(const Function& function);

  /// A node appears once for each of its operands that is `tensor`.
  const Nodes& users(const Tensor& tensor) const;
  bool is_output(const Tensor& tensor) const { return outputs_.contains(tensor); }
  /// Counts the uses of `tensor`. Being an output counts as one.
  int total(const Tensor& tensor) const;

 private:
  TensorMap<Nodes> users_;
  TensorSet outputs_;
};

/// Maps the tensors of a graph to those of a graph that is being built from it.
class Renaming {
 public:
  void set(const Tensors& from, const Tensors& to);
  /// A tensor that was not renamed stands for itself.
  Tensor operator()(const Tensor& tensor) const;
  Tensors operator()(const Tensors& tensors) const;

 private:
  TensorMap<Tensor> renamed_;
};

/// Gives the replacements for a node's results, or nothing to keep the node. `renamed` knows what
/// became of everything before it.
using RewriteRule = std::function<std::optional<Tensors>(const Node&, const Renaming& renamed)>;

Function rewrite(const Function& function, const RewriteRule& rule);

/// Makes the function's nodes read what `inputs` gives for each Input. The list of inputs stays as
/// it is.
Function with_renamed_inputs(const Function& function, const Renaming& inputs);

/// Copies the function's graph onto `arguments`, which have the types of its inputs. The new nodes
/// get the current origin.
Tensors call(const Function& function, const Tensors& arguments);

/// The tensors that depend on no input, nor on the size of one, and that kernels compute.
TensorSet independent_of_inputs(const Function& function);

/// The cases of a Branch, the condition and body of a While, or the body of a Composite.
std::vector<const Function*> nested_functions(const Node& node);

/// Where `wanted` first occurs among `tensors`.
std::optional<int> position_among(const Tensors& tensors, const Tensor& wanted);

/// The operation by which a Reduce, a Scan or a Scatter combines elements, if it has one.
std::optional<MapOp> combining_op(const Node& node);

bool uses_symbols(const Node& node);

/// Calls `visit` for each expression in a node's operation and types, but not in nested functions.
void for_each_expression(const Node& node, const std::function<void(const Expr&)>& visit);

}  // namespace plait
