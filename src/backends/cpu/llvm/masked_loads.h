#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/Target/TargetMachine.h>

namespace plait::cpu {

/// Loads a vector of `type` from consecutive elements. Lanes that are masked off touch no memory,
/// and read as zero.
llvm::Value* emit_masked_load(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Type* type, llvm::Value* start, llvm::Value* mask);

}  // namespace plait::cpu
