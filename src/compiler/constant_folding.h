#pragma once

#include <functional>
#include <memory>

#include "graph/node.h"
#include "runtime/execution/executable.h"

namespace plait {

using CompileFoldingPlan = std::function<std::unique_ptr<Executable>(const Function&)>;

/// Constant folding and prepacking: does the work that depends only on weights, and replaces it by
/// constants, which programs on the same weights share. `compile` builds the plan for that work,
/// which runs on the host. Its results and the model's own weights then move to `device`.
///
/// A weight that was only needed in packed form is released as soon as that form exists, so the two
/// are never all in memory together. The weight keeps a recipe, in case a later specialisation
/// wants it back.
Function fold_constants(const Function& function, const CompileFoldingPlan& compile, int threads,
                        Device* device);

/// Replaces each released weight by its recipe.
Function restore_weights(const Function& function);

/// Copies the function onto weights that are never released. A graph that is not the model's own
/// must not release the model's weights, nor lose them when the model does.
Function with_own_weights(const Function& function);

}  // namespace plait
