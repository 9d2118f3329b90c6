#pragma once

#include "compiler/compiled_function.h"
#include "plait/model.h"

namespace plait {

/// A compiled function with names for its inputs and outputs. A front end makes one.
class Model::Implementation {
 public:
  Implementation(std::vector<TensorInfo> declared_inputs, std::vector<TensorInfo> declared_outputs,
                 GraphBuilder build, const LoadOptions& options);

  /// The tensors in the order of `inputs`, and the same once computed.
  Tensors order(const NamedTensors& given) const;
  std::vector<Array> arrange(const NamedTensors& given) const;

  const std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  CompiledFunction function;
};

}  // namespace plait
