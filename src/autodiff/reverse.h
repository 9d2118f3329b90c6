#pragma once

#include "graph/primitives.h"

namespace plait {

/// One run of a function, kept so that cotangents can be carried back through it.
class Tape {
 public:
  /// `wanted` says for each argument whether its cotangent will be asked for.
  Tape(const Function& function, const Tensors& arguments, const std::vector<bool>& wanted);

  const Tensors& outputs() const { return outputs_; }

  /// Turns one cotangent for each output into one for each argument. Unset means zero. The
  /// results include `totals`.
  Tensors pull_back(const Tensors& cotangents, const Tensors& totals = {}) const;

 private:
  struct Entry {
    const Node* node;
    Tensors inputs;
    Tensors results;
  };

  Function function_;
  /// The tensors of `function_` that depend on a wanted argument, and the nodes that make them.
  TensorSet active_;
  std::vector<Entry> entries_;
  Tensors outputs_;
};

Tensors pull_back(const Function& function, const Tensors& arguments, const Tensors& cotangents,
                  const std::vector<bool>& wanted, const Tensors& totals = {});

/// Simplifies, and recognises patterns while the graph still has the form that the user wrote.
Function recognised(const Function& function);

/// The sum of two cotangents, either of which may be unset.
Tensor accumulate(const Tensor& total, const Tensor& term);

/// `total + term`. The lookups' cotangents that `term` consists of are scattered into `total`.
Tensor add_in_parts(const Tensor& total, Tensor term);
/// Whether `term` is nothing but the cotangents of lookups.
bool is_sum_of_parts(Tensor term);
/// For each input, whether the function or one nested in it looks up parts of that.
std::vector<bool> looked_up_inputs(const Function& function);
/// The positions of the operands that a node looks up parts of. Those that a loop carries are left
/// out.
std::vector<int> looked_up_operands(const Node& node);
/// Gives the results of a branch or a loop for `inputs`. A table that it derives from its operands
/// and then looks up, as in `x.T[i]`, is made outside, so that no round has that table's whole
/// cotangent to carry back.
Tensors with_hoisted_tables(const Node& node, const Tensors& inputs);
/// Makes the backward branch, which takes `operands` and then `cotangents`. The rows that it reads
/// come from a branch of their own, which a loop can record instead of the tables.
Tensors branch_with_lookups_apart(const Tensor& selector, std::vector<Function> cases,
                                  const Tensors& operands, const Tensors& cotangents);
/// The number of all their elements, with a guess for each open size.
double estimated_size(const Tensors& tensors);

/// `tensors`, with zeros like those of `models` for the unset ones.
Tensors or_zeros(Tensors tensors, const Tensors& models);

}  // namespace plait
