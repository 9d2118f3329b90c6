#pragma once

#include "backends/backend.h"
#include "backends/cpu/target.h"
#include "kernel/ir.h"

namespace plait::cpu {

/// Compiles an object file for `target`. `dump` gets the LLVM IR and the assembly.
std::string compile_object(const kernel::Kernel& kernel, const Target& target,
                           const DumpSink& dump);

/// The contents from which the fields of a `plait_export` are made.
struct ExportContents {
  std::string symbol;
  uint64_t format_version = 0;
  std::string description;
  std::vector<const kernel::Kernel*> kernels;
  std::vector<std::string> scalar_symbols;
};

/// Compiles an object file that defines only the export's `plait_export`.
std::string compile_export(const ExportContents& contents, const Target& target);

/// Links an object file into this process, for as long as the result lives.
LoadedKernel load_object(const std::string& object);

}  // namespace plait::cpu
