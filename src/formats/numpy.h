#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "runtime/memory/array.h"

// NumPy's two kinds of file.

namespace plait {

/// Decodes the contents of a `.npy` file. `name` says in messages where they came from.
Array parse_npy(std::string_view contents, std::string_view name);

/// Gives the text that comes before the array's bytes in a `.npy` file.
std::string npy_header(const Array& array);

std::map<std::string, Array> read_npz(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays);

}  // namespace plait
