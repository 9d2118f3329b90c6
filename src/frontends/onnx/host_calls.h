#pragma once

#include "graph/node.h"
#include "runtime/builtins/externs.h"

namespace plait::onnx {

/// Has the plan call `function`, for work that is sequential or textual by nature. The name must
/// stand for that one function, which captures nothing: its settings are `attributes` and `inputs`.
/// The function makes the strings of a result with `keep_string`.
///
/// A result whose size depends on data is declared at its largest, beside a count. The caller then
/// narrows it to `bind_size` of that count.
Tensors call_host(std::string_view name, HostFunction function, Tensors inputs,
                  std::vector<TensorType> results, plait::Attributes attributes = {});

/// Has the plan fail with `message` at this point, unless the bool `truth` of rank 0 holds.
void require(const Tensor& truth, std::string_view message);

}  // namespace plait::onnx
