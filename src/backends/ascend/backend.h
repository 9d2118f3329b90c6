#pragma once

#include "backends/backend.h"
#include "plait/device.h"

namespace plait::ascend {

/// Runs the whole compiler, for work that CANN declines only once it sees the real sizes or values.
using CompileAgain =
    std::function<std::unique_ptr<Executable>(std::shared_ptr<const Backend>, const Function&)>;

std::shared_ptr<const Backend> make_backend(Device& device, const DeviceOptions& options,
                                            CompileAgain compile);

}  // namespace plait::ascend
