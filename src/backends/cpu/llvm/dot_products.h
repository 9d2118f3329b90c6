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

/// The kernel IR's DotProduct: in the machine's own instruction if it has one, and else spelled
/// out. None of them saturates.
llvm::Value* emit_dot_product(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Value* sums, DotOperand left, DotOperand right);

}  // namespace plait::cpu
