#pragma once

#include "backends/backend.h"
#include "backends/cpu/target.h"

namespace plait::cpu {

std::shared_ptr<const Backend> make_backend(Target target, bool allow_bfloat16 = false);
std::shared_ptr<const Backend> make_export_backend(Target target);

}  // namespace plait::cpu
