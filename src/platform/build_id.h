#pragma once

#include <string>

namespace plait {

/// The linker's hash of the binary that holds Plait and its LLVM. Empty if it wrote none.
const std::string& build_id();

}  // namespace plait
