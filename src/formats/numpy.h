#pragma once

#include <string>
#include <string_view>

#include "runtime/memory/array.h"

// NumPy's `.npy` format, which is also that of each entry of a `.npz` file.

namespace plait {

/// Decodes the contents of a `.npy` file. `name` says in messages where they came from.
Array parse_npy(std::string_view contents, std::string_view name);

/// Gives the text that comes before the array's bytes in a `.npy` file.
std::string npy_header(const Array& array);

}  // namespace plait
