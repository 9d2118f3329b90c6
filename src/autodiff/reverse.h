#pragma once

#include "graph/primitives.h"

namespace plait {

/// One run of a function, kept so that cotangents can be carried back through it.
class Tape {
 public:
  /// `wanted` says for each argument whether its cotangent will be asked for.
  Tape(const Function& function, const Tensors& arguments, const std::vector<bool>& wanted);

  const Tensors& outputs() const { return outputs_; }

  /// Turns one cotangent for each output into one for each argument. Unset means zero.
  Tensors pull_back(const Tensors& cotangents) const;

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
                  const std::vector<bool>& wanted);

/// Simplifies, and recognises patterns while the graph still has the form that the user wrote.
Function recognised(const Function& function);

/// The sum of two cotangents, either of which may be unset.
Tensor accumulate(const Tensor& total, const Tensor& term);

/// `total + term`. The lookups' cotangents that `term` consists of are scattered into `total`.
Tensor add_in_parts(const Tensor& total, Tensor term);
/// Whether `term` is nothing but the cotangents of lookups.
bool is_sum_of_parts(Tensor term);

/// `tensors`, with zeros like those of `models` for the unset ones.
Tensors or_zeros(Tensors tensors, const Tensors& models);

}  // namespace plait
