#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/memory/array.h"

namespace plait {

std::map<std::string, Array> read_npz(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays);

}  // namespace plait
