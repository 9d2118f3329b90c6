#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "graph/node.h"
#include "runtime/executable.h"

namespace plait {

/// Runs the work that depends only on weights once, ahead of any call, and shares the results among
/// the variants of one function.
///
/// A weight that was only needed in packed form is released as soon as that form exists, so the two
/// are never all in memory together. It keeps a recipe, in case a later variant wants it back.
class Preparer {
 public:
  using Compile = std::function<std::unique_ptr<Executable>(const Function&)>;

  /// The function with all such work replaced by constants. `compile` builds the prepare plan,
  /// which runs on the host. Its results and the model's own weights then move to `device`.
  Function prepare(const Function& function, const Compile& compile, int threads, Device* device);

 private:
  /// By the digest of the graph that computed each.
  std::map<std::string, std::weak_ptr<const Node>> results_;
};

/// Replaces each released weight by its recipe.
Function restore_weights(const Function& function);

/// The same on weights that are never released, for a graph that is not the model's own: it must
/// not release the model's weights, nor lose them when the model does.
Function with_own_weights(const Function& function);

}  // namespace plait
