#pragma once

#include "graph/rows.h"
#include "graph/traversal.h"

// What schedules ask about the work in a group.

namespace plait {

/// One for each element of each float map and reduction.
Expr operation_count(const Function& body);

/// Whether a result of a Rows group has one element for each row, and not the whole shape.
bool is_per_row(const Function& body, const Tensor& result);

/// Whether a sweep runs along the innermost axis.
bool is_row_contiguous(const RowSpace& rows, const Nodes& reductions);

}  // namespace plait
