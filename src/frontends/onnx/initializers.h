#pragma once

#include "frontends/onnx/tensor_reader.h"
#include "plait/tensor.h"

// The tensors of a file as parts of a graph.

namespace plait::onnx {

struct NamedTensor {
  std::string name;
  Tensor value;
};

NamedTensor read_dense_tensor(Message message, const Source& source);
/// Its dense form is only computed if the model uses it.
NamedTensor read_sparse_tensor(Message message, const Source& source);

}  // namespace plait::onnx
