#pragma once

#include "graph/node.h"

// Reading a lazy tensor needs the compiler, which lies above this folder. So `eval`, and everything
// else that wants elements, goes through one hook, which src/program/lazy.cpp sets.

namespace plait {

/// Computes `tensors` as one program and gives their values. A tensor that is not traced becomes
/// its own value. A traced one keeps its graph, for the transform that is recording it.
using EvaluationHook = Tensors (*)(const Tensors& tensors);

/// Must be called while the library loads, before any other thread can read a tensor.
void set_evaluation_hook(EvaluationHook hook);

/// Gives the elements of a tensor, computed now if need be. They live as long as the tensor does.
const Array& elements_of(const Tensor& tensor);

}  // namespace plait
