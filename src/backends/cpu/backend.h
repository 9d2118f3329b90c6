#pragma once

#include "backends/backend.h"
#include "backends/cpu/target.h"

namespace plait::cpu {

std::shared_ptr<const Backend> make_backend(Target target);
std::shared_ptr<const Backend> make_export_backend(Target target);

}  // namespace plait::cpu
