#pragma once

#include <filesystem>

#include "backends/cpu/target.h"
#include "runtime/execution/executable.h"
#include "runtime/execution/signature.h"

namespace plait {

/// A program that was compiled for another process, in the form that export/loader/format.h
/// describes.
struct ExportedProgram {
  std::string target_name;
  cpu::Target target;
  Signature inputs;
  std::vector<std::string> output_names;
  std::vector<Array> state;
  std::unique_ptr<Executable> executable;
};

/// Throws unless each of the three files is absent, or an export's.
void check_export_paths(const std::filesystem::path& stem);

void write_export(const ExportedProgram& program, const std::filesystem::path& stem);

}  // namespace plait
