#pragma once

#include "backends/cpu/target.h"
#include "kernel/ir.h"

namespace llvm {
class Function;
class Module;
class TargetMachine;
}  // namespace llvm

namespace plait::cpu {

/// An object file that is loaded here has one function, so they can all share a name.
constexpr const char* kernel_symbol = "plait_kernel";

/// Adds the kernel to `module`, with the signature of a KernelFunction. Its variables are allocas.
llvm::Function* emit_llvm(const kernel::Kernel& kernel, const Target& target,
                          const llvm::TargetMachine& machine, llvm::Module& module);

}  // namespace plait::cpu
