#pragma once

#include <functional>
#include <memory>

#include "graph/node.h"
#include "runtime/execution/executable.h"

namespace plait {

/// A Reindex without conditions, as plain data.
struct PlainView {
  Shape shape;
  Indices indices;
};

/// How to get an input of a folding plan back from one of its outputs.
struct WeightRecipe {
  int input = 0;
  std::vector<PlainView> views;
};

/// What is known about an output of a folding plan.
struct FoldedValue {
  std::vector<WeightRecipe> recipes;
  /// Programs share the value under this digest of all that it is computed from, if they also have
  /// the same weight as input number `anchor`. Without an anchor it is not shared.
  std::string digest;
  std::optional<int> anchor;
};

/// The work on weights that one program needs.
struct Folding {
  std::shared_ptr<const Executable> executable;
  Tensors inputs;
  /// The positions of the inputs that the program reads as they are, too.
  std::vector<int> still_needed;
  std::vector<FoldedValue> values;
};

/// Runs the plan, releases weights along the way, and gives the results as constants on `device`.
Tensors run_folding(const Folding& folding, int threads, Device* device);

/// Whether some program in this process has the host's copy of that value already.
bool is_folded_already(const FoldedValue& value, const Tensor& anchor);

/// Gives the elements of a constant, in memory that keeps its node alive. A later program finds a
/// folded value by its node.
Array holding_its_node(const Tensor& weight);

struct FoldingSteps {
  /// Builds the plan for the work, which runs on the host.
  std::function<std::unique_ptr<Executable>(const Function&)> compile;
  /// Does what `run_folding` does.
  std::function<Tensors(const Folding&)> run;
};

/// Constant folding and prepacking: does the work that depends only on weights, and replaces it by
/// constants, which programs on the same weights share. The results and the model's own weights
/// then move to `device`.
///
/// A weight that was only needed in packed form is released as soon as that form exists, so the two
/// are never all in memory together. The weight keeps a recipe, in case a later specialisation
/// wants it back.
Function fold_constants(const Function& function, const FoldingSteps& steps, Device* device);

/// Replaces each released weight by its recipe.
Function restore_weights(const Function& function);

/// Copies the function onto weights that are never released. A graph that is not the model's own
/// must not release the model's weights, nor lose them when the model does.
Function with_own_weights(const Function& function);

}  // namespace plait
