#pragma once

#include "graph/map_op.h"
#include "kernel/builder.h"

// The graph's elementwise operations, with all their edge cases, in terms of the kernel IR.
//
// In registers a bool is one bit, and a half type is a float32 that has been rounded to it.

namespace plait::kernel {

/// The type that holds an element in memory, which the next functions convert to and from.
DType memory_type(DType dtype);
Value from_memory(Value stored, DType dtype);
Value to_memory(Value value, DType dtype);

/// `result` is the element type in the graph.
Value apply_map(MapOp op, const Values& operands, DType result);

}  // namespace plait::kernel
