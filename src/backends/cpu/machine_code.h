#pragma once

#include <string>

#include "backends/backend.h"
#include "backends/cpu/target.h"
#include "kernel/ir.h"

namespace plait::cpu {

/// An object file for `target`. `dump` gets the LLVM IR and the assembly.
std::string compile_object(const kernel::Kernel& kernel, const Target& target,
                           const DumpSink& dump);

/// Links an object file into this process, for as long as the result lives.
LoadedKernel load_object(const std::string& object);

}  // namespace plait::cpu
