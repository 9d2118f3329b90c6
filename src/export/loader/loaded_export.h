#pragma once

#include <filesystem>

#include "export/loader/c_model.h"
#include "export/loader/format.h"

namespace plait::exports {

/// Joins an export with its weights. Threads may call it at once, but take turns if it has a state.
std::unique_ptr<plait_model> load_export(const plait_export& code,
                                         const std::filesystem::path& weights_path, int threads);

/// Whether the runtime has a host function of this name without the compiler.
bool is_built_in(std::string_view host_function);

}  // namespace plait::exports
