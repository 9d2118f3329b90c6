#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include "base/dtype.h"

namespace plait::cpu {

/// A vector of narrow integers.
struct DotOperand {
  llvm::Value* value;
  DType dtype;
};

/// Emits the kernel IR's DotProduct as the machine's own instruction if it has one, and otherwise
/// as plain arithmetic. No form saturates.
llvm::Value* emit_dot_product(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Value* sums, DotOperand left, DotOperand right);

}  // namespace plait::cpu
