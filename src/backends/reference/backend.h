#pragma once

#include <span>
#include <vector>

#include "backends/backend.h"
#include "graph/node.h"

namespace plait::reference {

/// Runs a whole graph as one step of a plan, in the interpreter.
std::shared_ptr<const Backend> make_backend();

/// Computes a function one node and one element at a time. It shares no code with the schedules,
/// which makes it their oracle.
std::vector<Array> interpret(const Function& function, std::span<const Array> inputs,
                             std::span<const int64_t> symbols);

/// Defines what an elementwise operation means, on one element.
Scalar apply_map(MapOp op, std::span<const Scalar> operands, DType result);

}  // namespace plait::reference
