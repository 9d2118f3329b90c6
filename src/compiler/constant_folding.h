#pragma once

#include <functional>
#include <memory>

#include "graph/node.h"
#include "runtime/execution/executable.h"

namespace plait {

using CompileFoldingPlan = std::function<std::unique_ptr<Executable>(const Function&)>;

/// The function with the work that depends only on weights done, and replaced by constants.
/// Programs on the same weights share those. `compile` builds the prepare plan, which runs on the
/// host. Its results and the model's own weights then move to `device`.
///
/// A weight that was only needed in packed form is released as soon as that form exists, so the two
/// are never all in memory together. It keeps a recipe, in case a later variant wants it back.
Function fold_constants(const Function& function, const CompileFoldingPlan& compile, int threads,
                        Device* device);

/// Replaces each released weight by its recipe.
Function restore_weights(const Function& function);

/// The same on weights that are never released, for a graph that is not the model's own: it must
/// not release the model's weights, nor lose them when the model does.
Function with_own_weights(const Function& function);

}  // namespace plait
