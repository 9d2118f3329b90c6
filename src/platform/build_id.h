#pragma once

#include <string>

namespace plait {

/// The linker's hash of the binary that holds Plait and its LLVM. It is empty if the linker wrote
/// none.
const std::string& build_id();

}  // namespace plait
