#pragma once

#include "compiler/compiled_function.h"
#include "plait/model.h"

namespace plait {

/// A compiled function with names for its inputs and outputs. A front end makes one.
class Model::Implementation {
 public:
  Implementation(std::vector<TensorInfo> declared_inputs, std::vector<TensorInfo> declared_outputs,
                 GraphBuilder build, const LoadOptions& options);

  /// The arrays in the order of `inputs`.
  std::vector<Array> arrange(const NamedTensors& given) const;

  const std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  CompiledFunction function;
};

/// Runs `action`, and reports a failed allocation as an Error.
template <class Action>
auto reporting_exhaustion(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw Error("out of memory");
  }
}

}  // namespace plait
