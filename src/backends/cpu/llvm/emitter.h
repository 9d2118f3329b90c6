#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include "backends/cpu/target.h"
#include "kernel/ir.h"

namespace plait::cpu {

/// An object file that is loaded here has one function, so they can all share a name.
constexpr const char* kernel_symbol = "plait_kernel";

/// Adds the kernel to `module`, with the signature of a KernelFunction. Its variables are allocas.
llvm::Function* emit_llvm(const kernel::Kernel& kernel, const Target& target,
                          const llvm::TargetMachine& machine, llvm::Module& module);

/// A vector of narrow integers.
struct DotOperand {
  llvm::Value* value;
  DType dtype;
};

/// Emits the kernel IR's DotProduct as the machine's own instruction if it has one, and otherwise
/// as plain arithmetic. No form saturates.
llvm::Value* emit_dot_product(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Value* sums, DotOperand left, DotOperand right);
llvm::Value* emit_matrix_product(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                                 llvm::Value* sums, llvm::Value* left, llvm::Value* right);
llvm::Value* emit_apply_sign(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                             llvm::Value* bytes, llvm::Value* signs);
llvm::Value* emit_lookup(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                         llvm::Value* table, llvm::Value* positions);
llvm::Value* emit_table(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                        llvm::StringRef table, llvm::Value* bytes);

/// Loads a vector of `type` from consecutive elements. Lanes that are masked off touch no memory,
/// and read as zero.
llvm::Value* emit_masked_load(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Type* type, llvm::Value* start, llvm::Value* mask);

}  // namespace plait::cpu
