#pragma once

#include "runtime/execution/executable.h"

namespace plait {

/// Carries out a step that has no kernel, on the memory in `workspace.arguments`.
void run_host_step(const Executable& executable, int position, Workspace& workspace,
                   const RunOptions& options);

/// The results of a branch or a loop for which it may allocate a second buffer.
std::vector<int> double_buffered(const Executable& executable, int position);

}  // namespace plait
