#pragma once

#include "backends/ascend/choices.h"

namespace plait::ascend {

/// The attributes of a library composite: the row of the table whose recipe computes it.
struct TableRow {
  int number;
};
inline std::string to_string(const TableRow& row) { return text("row {}", row.number); }

/// Makes a library call of each node that a row takes, after decomposing those that none does. What
/// is left is for the CPU. A call's attribute is its row, and its body is the piece.
Function claim_nodes(Function function, Chooser& chooser);

}  // namespace plait::ascend
