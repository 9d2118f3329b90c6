#pragma once

#include "plait/cancellation.h"

namespace plait {

/// Throws if one of this thread's CancellationScopes says so. A poll may wait for an interpreter,
/// so the caller must hold no lock that building a graph or reading a variable takes.
void poll_cancellation();

/// Whether this thread has a CancellationScope.
bool may_be_cancelled();

}  // namespace plait
