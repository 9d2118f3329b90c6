#pragma once

#include <filesystem>
#include <string_view>

#include "plait/error.h"

// How every writer of Plait treats a file. It is replaced in one step, so a failure or a kill
// leaves the old contents, and the new ones are on the disk when the call returns. Symbolic links
// are followed, the owner and permissions are kept, and a read-only file is refused.

namespace plait {

/// Writes any contents in that way.
PLAIT_API void save_bytes(const std::filesystem::path& path, std::string_view contents);

/// Throws the error that a save to `path` would begin with, and changes nothing.
PLAIT_API void check_writable(const std::filesystem::path& path);

}  // namespace plait
