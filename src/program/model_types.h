#pragma once

#include "plait/model.h"
#include "program/tracer.h"

namespace plait {

/// The types of the results of a model that cannot be compiled before its first call. Only the
/// element types hold for every call. Gives nothing if no graph can be built without real inputs.
std::optional<std::vector<TensorType>> infer_result_types(const Signature& signature,
                                                          const GraphBuilder& build);

/// Gives `outputs` their element types from the last of `results`.
void take_element_types(std::vector<TensorInfo>& outputs, const std::vector<TensorType>& results);

}  // namespace plait
